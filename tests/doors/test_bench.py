"""The benchmark runs. Its figures are no test's business."""

import json
import subprocess
import sys
from pathlib import Path


def test_the_benchmark_gives_a_row_for_each_door_and_size() -> None:
    command = [sys.executable, Path(__file__).with_name("bench.py"), "--json", "--rounds=1"]
    rows = json.loads(subprocess.check_output([*command, "function", "temporal"]))["rows"]
    sizes = [(door, size) for door in ("function", "temporal") for size in (200, 200_000)]
    assert [(row["door"], row["bytes"]) for row in rows] == sizes
