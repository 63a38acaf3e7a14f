"""Replays AgentDojo through the Python gate. `tests/injection` runs this package."""

import os
import sys
from importlib.machinery import ExtensionFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

BINARIES = Path(os.environ.get("PERMITSLIP_BINARIES", ROOT / "target/debug")).resolve()
"""Where Cargo has put the command and the extension module."""


def use_this_build() -> None:
    """Makes `import permitslip` load the checkout's package with the module in `BINARIES`."""
    built = BINARIES / f"libpermitslip_native.{'dylib' if sys.platform == 'darwin' else 'so'}"
    loader = ExtensionFileLoader("permitslip._native", str(built))
    spec = spec_from_loader(loader.name, loader)
    if spec is None or not built.exists():
        sys.exit(f"{built} is missing; `cargo build --workspace --locked` builds it")
    sys.modules[loader.name] = module = module_from_spec(spec)
    loader.exec_module(module)
    sys.path.insert(0, str(ROOT / "sdk/python"))


# A run must not reach the keys or the store of whoever starts it.
for name in [name for name in os.environ if name.startswith("PERMITSLIP_")]:
    del os.environ[name]

use_this_build()
