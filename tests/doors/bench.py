"""Times an allowed call through each door, beside a durable call straight from Rust.

A door's time is that of its driver's whole turn: the framework's loop with a scripted model, the
gate, and a tool that does nothing. Each side has a SQLite store of its own on the same disk. Their
rounds alternate, and each figure is the median round's time for one call.
"""

import argparse
import importlib
import json
import logging
import os
import subprocess
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from door import Door, names
from measure import report
from stage import BINARIES, POLICY, ROOT, Bank, Stage

SIZES = (200, 200_000)
"""The arguments' bytes."""

WARM_UP = 3

ROUND = 0.1
"""In seconds."""

GOALS = {"function": "at most 1.25x", "coroutine": "at most 1.25x"}
"""The other doors' times are mostly their framework's."""

Timer = Callable[[int, dict[str, Any]], float]
"""Makes so many calls with these arguments, and gives the seconds that they took."""


class IdleBank(Bank):
    def pay(self, cents: int, note: str | None = None, quirk: str | None = None) -> str:
        """Pays nothing."""
        return f"paid {cents}"


def stage_in(folder: Path) -> Stage:
    folder.mkdir()
    stage = Stage(folder, POLICY.replace('redact = ["note"]\n', ""))
    stage.bank = IdleBank(folder)
    return stage


def arguments(size: int) -> dict[str, Any]:
    return {"cents": 100, "note": "x" * (size - len('{"cents":100,"note":""}'))}


def door_timer(door: Door) -> Timer:
    def timer(count: int, args: dict[str, Any]) -> float:
        start = time.perf_counter()
        for told in door.repeat(count, args):
            assert told and "paid 100" in told, told
        return time.perf_counter() - start

    return timer


def rust_timer(rust: "subprocess.Popen[str]") -> Timer:
    def timer(count: int, args: dict[str, Any]) -> float:
        print(count, json.dumps(args, separators=(",", ":")), file=rust.stdin, flush=True)
        return float(rust.stdout.readline())

    return timer


def compare(ours: Timer, rust: Timer, size: int, rounds: int) -> tuple[float, float]:
    args = arguments(size)
    slowest = max(min(timer(1, args) for _ in range(WARM_UP)) for timer in (ours, rust))
    count = max(1, round(ROUND / slowest))
    door, native = zip(
        *((ours(count, args), rust(count, args)) for _ in range(rounds)), strict=True
    )
    return median(door) / count, median(native) / count


def measure(name: str, folder: Path, rounds: int) -> None:
    driver = importlib.import_module(f"drivers.{name}").Driver
    if not driver.is_timed:
        return
    command = [
        BINARIES / "permitslip-test-native",
        "calls",
        stage_in(folder / f"{name}-rust").policy,
    ]
    with (
        closing(driver(stage_in(folder / name))) as door,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as rust,
    ):
        for size in SIZES:
            times = compare(door_timer(door), rust_timer(rust), size, rounds)
            report(f"`{name}`, {size:,} bytes / Rust", *times, GOALS.get(name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("doors", nargs="*", help=f"some of {', '.join(names())}; all by default")
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()
    if unknown := set(options.doors).difference(names()):
        parser.error(f"there is no door named {', '.join(sorted(unknown))}")
    logging.disable(logging.WARNING)
    # The system's temporary folder may be in memory, where nothing is durable.
    with TemporaryDirectory(dir=ROOT / "target", ignore_cleanup_errors=True) as folder:
        os.environ["XDG_DATA_HOME"] = os.environ["PERMITSLIP_TEST_DISK"] = folder
        for name in options.doors or names():
            measure(name, Path(folder), options.rounds)


if __name__ == "__main__":
    main()
