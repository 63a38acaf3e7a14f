"""Installs `tests/requirements.txt` in `target/python`, unless it is there already."""

import fcntl
import shutil
import subprocess
import sys
import venv
from pathlib import Path

TESTS = Path(__file__).resolve().parent
HOME = TESTS.parent / "target/python"


def install(requirements: Path) -> None:
    print(f"Installing the tests' Python packages in {HOME}, once.", file=sys.stderr)
    python, uv = HOME / "bin/python", HOME / "bin/uv"
    if not uv.exists():
        venv.create(HOME, symlinks=True, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "uv"], check=True)
    # uv takes seconds where pip takes minutes.
    command = [uv, "pip", "install", "--quiet", "--python", python, "-r", requirements]
    subprocess.run(command, check=True)


def main() -> None:
    if not (3, 11) <= sys.version_info[:2] <= (3, 13):
        sys.exit("The frameworks under test need `python3` to be Python 3.11, 3.12 or 3.13.")
    wanted, installed = TESTS / "requirements.txt", HOME / "requirements.txt"
    HOME.mkdir(parents=True, exist_ok=True)
    with (HOME / "installing").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not installed.exists() or installed.read_bytes() != wanted.read_bytes():
            install(wanted)
            shutil.copy(wanted, installed)


if __name__ == "__main__":
    main()
