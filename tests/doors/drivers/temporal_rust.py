"""The Rust SDK's tool, activities and approval workflow, called from a Python workflow.

The workflow has a worker only during a turn.
"""

import json
from typing import Any

from drivers import temporal
from flows import Agent, Step
from permitslip import Gate
from permitslip.temporal import Calls
from stage import Stage


class Driver(temporal.Driver):
    is_timed = False

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self.queue.rust_worker(stage, f"{self.queue.name}-rust")
        # A call that is denied shows that the worker has opened its gate.
        self.ask({})

    def worker_options(self, gate: Gate) -> dict[str, Any]:
        return {"workflows": [Agent], "plugins": [Calls()], "max_cached_workflows": 0}

    def step(self, args: dict[str, Any]) -> Step:
        return Step(json.dumps(args), task_queue=f"{self.queue.name}-rust")

    def let_work(self, may: bool) -> None:
        if not may:
            self.queue.stop_workers()
        elif not self.queue.workers:
            self.start_worker()
