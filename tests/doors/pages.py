"""The project's pages, and a shell to type their commands into."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from stage import ROOT

PAGES = {
    "README": ROOT / "README.md",
    "CHANGELOG": ROOT / "CHANGELOG.md",
    "example": ROOT / "worker-example/README.md",
    "payables": ROOT / "worker-example/payables/README.md",
    **{path.stem: path for path in sorted(ROOT.glob("docs/*.md"))},
}

FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.S | re.M)


@dataclass(frozen=True)
class Edition:
    """The pages as they are today, or as they were released."""

    name: str
    files: dict[str, Path]

    def fenced(self, page: str) -> list[tuple[str, str]]:
        """The language and the code of each block."""
        return FENCE.findall(self.files[page].read_text())

    def blocks(self, page: str, language: str) -> list[str]:
        return [code for its, code in self.fenced(page) if its == language]

    def sections(self, page: str, language: str) -> dict[str, list[str]]:
        """A page's code, by the heading that it stands under."""
        parts = re.split(r"^#{2,} (.*)$", self.files[page].read_text(), flags=re.M)
        found = {
            title: [code for its, code in FENCE.findall(text) if its == language]
            for title, text in zip(["", *parts[1::2]], parts[::2], strict=True)
        }
        return {title: code for title, code in found.items() if code}


PROGRAMS = ROOT / "tests/released/programs"

TODAY = Edition("today", PAGES)
RELEASED = Edition("released", {it.stem: it for it in sorted(PROGRAMS.glob("pages/*.md"))})

blocks = TODAY.blocks


def editions(*pages: str) -> pytest.MarkDecorator:
    """Gives a test each `edition` of the pages that it reads. Code that is unchanged runs once."""
    is_same = all(TODAY.fenced(page) == RELEASED.fenced(page) for page in pages)
    distinct = [TODAY] if is_same else [TODAY, RELEASED]
    return pytest.mark.parametrize("edition", distinct, ids=lambda it: it.name)


def prose(page: str) -> str:
    return FENCE.sub("", PAGES[page].read_text())


def shell(script: str, folder: Path, **options: Any) -> subprocess.CompletedProcess[str]:
    command = ["bash", "-euo", "pipefail", "-c", script]
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, **options)
