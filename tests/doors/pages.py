"""The project's pages, and a shell to type their commands into."""

import re
import subprocess
from pathlib import Path
from typing import Any

from stage import ROOT

PAGES = {
    "README": ROOT / "README.md",
    "CHANGELOG": ROOT / "CHANGELOG.md",
    "example": ROOT / "worker-example/README.md",
    **{path.stem: path for path in sorted(ROOT.glob("docs/*.md"))},
}

FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.S | re.M)


def blocks(page: str, language: str) -> list[str]:
    return [code for its, code in FENCE.findall(PAGES[page].read_text()) if its == language]


def prose(page: str) -> str:
    return FENCE.sub("", PAGES[page].read_text())


def shell(script: str, folder: Path, **options: Any) -> subprocess.CompletedProcess[str]:
    command = ["bash", "-euo", "pipefail", "-c", script]
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, **options)
