"""A workflow's session, which its children and its later runs inherit through a header."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NoReturn

from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.worker import (
    ContinueAsNewInput,
    StartChildWorkflowInput,
    WorkflowOutboundInterceptor,
)

from ._protocol import SESSION, raw


def default_session() -> str:
    """The session of a caller that names none: the first run of the workflow's chain."""
    info = workflow.info()
    with suppress(KeyError, ValueError):
        if isinstance(session := json.loads(info.headers[SESSION].data), str):
            return session
    return info.root.run_id if info.root else info.first_execution_run_id


class PassSession(WorkflowOutboundInterceptor):
    """Puts the session in the header of each child workflow, and of the workflow's next run."""

    async def start_child_workflow(
        self, input: StartChildWorkflowInput
    ) -> workflow.ChildWorkflowHandle[Any, Any]:
        input.headers = _with_session(input.headers)
        return await super().start_child_workflow(input)

    def continue_as_new(self, input: ContinueAsNewInput) -> NoReturn:
        input.headers = _with_session(input.headers)
        super().continue_as_new(input)


def _with_session(headers: Mapping[str, Payload]) -> Mapping[str, Payload]:
    return {**headers, SESSION: raw(default_session()).payload}
