"""A Temporal server for this process, and workers and runs on it that a test drives by blocking."""

import asyncio
import atexit
import functools
import json
import os
import shutil
import subprocess
import threading
from collections.abc import Coroutine
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

from temporalio.api.enums.v1 import EventType
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import Client, WorkflowHistory
from temporalio.service import RPCError
from temporalio.worker import Worker

from stage import BINARIES, PATIENCE, Stage

T = TypeVar("T")

_loop = asyncio.new_event_loop()
threading.Thread(target=_loop.run_forever, daemon=True).start()


def wait(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine in the event loop of all clients and workers."""
    return asyncio.run_coroutine_threadsafe(work, _loop).result(PATIENCE)


@functools.cache
def address() -> str:
    """The server's host and port. It is in memory, unless `PERMITSLIP_TEST_DISK` names a folder."""
    disk = filter(None, [os.environ.get("PERMITSLIP_TEST_DISK")])
    command = [BINARIES / "permitslip-test-native", "temporal", *disk]
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    atexit.register(server.communicate)
    return server.stdout.readline().strip()


def cli() -> Path:
    """The `temporal` command: the one on `PATH`, or the one that starting the server installed."""
    address()
    caches = (
        os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"),
        Path.home() / "Library/Caches",
    )
    installed = [f"{cache}/permitslip/temporalio-cli/bin" for cache in caches]
    found = shutil.which("temporal", path=os.pathsep.join([os.environ["PATH"], *installed]))
    assert found, "put `temporal` on PATH"
    return Path(found)


class Queue:
    """A task queue of its own. Closing it stops its runs and its workers."""

    def __init__(self, **options: Any) -> None:
        self.name, self.client = str(uuid4()), wait(Client.connect(address(), **options))
        self.runs: list[Run] = []
        self.workers: list[tuple[Worker, asyncio.Task[None]]] = []
        self.processes: list[subprocess.Popen[str]] = []

    def worker(self, task_queue: str | None = None, **options: Any) -> None:
        async def start() -> None:
            soon = timedelta(milliseconds=100)
            worker = Worker(
                self.client,
                task_queue=task_queue or self.name,
                # The default is a checksum of every module.
                build_id="tests",
                max_heartbeat_throttle_interval=soon,
                **options,
            )
            self.workers.append((worker, asyncio.create_task(worker.run())))

        wait(start())

    def rust_worker(self, stage: Stage, task_queue: str) -> subprocess.Popen[str]:
        """The Rust tests' worker, with its workflow `Agent` and its tool `refund`."""
        site = {"address": address(), "queue": task_queue, "bank": stage.folder}
        site |= {"keys": stage.keys, "store": stage.store}
        program = BINARIES / "permitslip-test-worker"
        process = subprocess.Popen(program, stdin=subprocess.PIPE, text=True)
        print(json.dumps(site, default=str), file=process.stdin, flush=True)
        self.processes.append(process)
        return process

    def start(self, input: object, workflow: str = "Agent", task_queue: str | None = None) -> "Run":
        id, queue = str(uuid4()), task_queue or self.name
        wait(self.client.start_workflow(workflow, input, id=id, task_queue=queue))
        self.runs.append(Run(self.client, id))
        return self.runs[-1]

    def stop_workers(self) -> None:
        async def stop() -> None:
            await asyncio.gather(*(worker.shutdown() for worker, _ in self.workers))
            await asyncio.gather(*(running for _, running in self.workers))

        wait(stop())
        self.workers.clear()

    def close(self) -> None:
        for process in self.processes:
            process.kill()
            process.wait()
        for run in self.runs:
            with suppress(RPCError):
                wait(run.handle.terminate())
        self.stop_workers()


class Run:
    """The latest run of a workflow."""

    def __init__(self, client: Client, id: str) -> None:
        self.client, self.handle = client, client.get_workflow_handle(id)

    def result(self) -> Any:
        return wait(self.handle.result())

    def describe(self) -> Any:
        return wait(self.handle.describe()).raw_description

    def history(self) -> WorkflowHistory:
        return wait(self.handle.fetch_history())

    def events(self) -> list[str]:
        """The types of its events, such as `ACTIVITY_TASK_SCHEDULED`."""
        names = (EventType.Name(event.event_type) for event in self.history().events)
        return [name.removeprefix("EVENT_TYPE_") for name in names]

    def reset_after(self, event: str) -> None:
        """Makes the workflow task that follows its first event of this type run again."""
        events = self.events()
        request = ResetWorkflowExecutionRequest(
            namespace=self.client.namespace,
            workflow_execution={"workflow_id": self.handle.id},
            workflow_task_finish_event_id=1
            + events.index("WORKFLOW_TASK_COMPLETED", events.index(event)),
            request_id=str(uuid4()),
            reason="a test",
        )
        wait(self.client.workflow_service.reset_workflow_execution(request))
