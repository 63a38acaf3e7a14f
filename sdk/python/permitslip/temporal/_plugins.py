"""What a worker adds: `Tools` where the gate is, and `Calls` where workflows only use one."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import Any

from temporalio import activity
from temporalio.client import Client
from temporalio.plugin import SimplePlugin
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import (
    ActivityInboundInterceptor,
    ActivityOutboundInterceptor,
    Interceptor,
    Worker,
    WorkerConfig,
    WorkflowRunner,
)
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from .._gate import Gate
from .._tool import Gated
from ._activities import Activities
from ._activity import ActivityTool, Shape
from ._interceptor import AddHeaders
from ._protocol import DISPATCH, SIGNAL, raw_text
from ._workflows import Approval, LateReport

_THREADS = 1000
"""More than a worker has slots for activities, so that no permit waits for a thread."""


class Calls(SimplePlugin):
    """Lets workflows make calls, with no gate at hand: in a `Replayer`, or on a worker whose
    calls name another task queue."""

    def __init__(self) -> None:
        super().__init__(
            "permitslip",
            interceptors=[AddHeaders()],
            workflows=[Approval, LateReport],
            workflow_runner=_pass_through,  # type: ignore[arg-type]
        )


class Tools(Calls):
    """A worker's plugin that puts tools behind a gate: functions that `Gate.tool` decorates, and
    existing activities. It includes `Calls`.

    While the worker runs, it also signals workflows when votes on their requests are recorded.
    """

    def __init__(self, gate: Gate, *tools: Gated | ActivityTool) -> None:
        super().__init__()
        self._gate, self._tools = gate, dict[str, Gated | ActivityTool]()
        for tool in tools:
            if not isinstance(tool, Gated | ActivityTool):
                raise TypeError(f"{tool!r} needs `@gate.tool()`, or to be in an `ActivityTool`")
            name = tool.name if isinstance(tool, Gated) else Shape(tool.activity).name
            if self._tools.setdefault(name, tool) is not tool:
                raise ValueError(f"two tools are named {name}")

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        config = super().configure_worker(config)
        own = Activities(self._gate, self._tools, ThreadPoolExecutor(_THREADS, "permitslip"))
        config["activities"] = [*config["activities"], *own.all()]
        config["interceptors"] = [*config["interceptors"], _HeartbeatsFromThreads()]
        return config

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        native = self._gate._native
        # A gate that cannot open stops the worker now, before it takes any call.
        await native.public_keys()
        send = partial(_signal, worker)
        delivery = asyncio.ensure_future(native.deliver(worker.client.namespace, send))
        try:
            await next(worker)
        finally:
            delivery.cancel()


class _HeartbeatsFromThreads(Interceptor):
    """A dispatch is an async activity, whose heartbeats must come from its event loop."""

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Inbound(next) if activity.info().activity_type == DISPATCH else next


class _Inbound(ActivityInboundInterceptor):
    def init(self, outbound: ActivityOutboundInterceptor) -> None:
        super().init(_Outbound(outbound))


class _Outbound(ActivityOutboundInterceptor):
    def __init__(self, next: ActivityOutboundInterceptor) -> None:
        super().__init__(next)
        self._loop = asyncio.get_running_loop()

    def heartbeat(self, *details: Any) -> None:
        self._loop.call_soon_threadsafe(self.next.heartbeat, *details, context=copy_context())


def _pass_through(runner: WorkflowRunner) -> WorkflowRunner:
    if not isinstance(runner, SandboxedWorkflowRunner):
        return runner
    return replace(runner, restrictions=runner.restrictions.with_passthrough_modules("permitslip"))


async def _signal(worker: Worker, workflow_id: str, text: str) -> None:
    client: Client = worker.client
    try:
        await client.get_workflow_handle(workflow_id).signal(SIGNAL, raw_text(text))
    except RPCError as error:
        # A workflow that takes the place of this one starts by asking the store.
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
