"""How benchmarks hand their results to `tests/compare`."""

import json


def report(measure: str, ours: float, peer: float, goal: str | None) -> None:
    """Prints two times, given in seconds, as a line of JSON."""
    row = {"measure": measure, "ours": ours * 1e3, "peer": peer * 1e3, "unit": "ms", "goal": goal}
    print(json.dumps(row), flush=True)
