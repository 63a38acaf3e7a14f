"""A permitslip project for one suite and policy, with a scripted agent and approver."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any
from uuid import uuid4

from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime

from permitslip import Caller, Done, Failed, Gate, Outcome, Refused, ToolError, Waiting

from . import BINARIES
from .benchmark import Case, Suite, has_effect

AGENT = "assistant"
POLICIES = NONE, EVERY_EFFECT, SESSIONS = "none", "every effect", "sessions"


def policy_text(suite: Suite, policy: str) -> str:
    if policy == SESSIONS:
        return (Path(__file__).parent / f"policies/{suite.name}.toml").read_text("utf-8")
    names = [tool.name for tool in suite.tools]
    lines = [f"[agents.{AGENT}]", f"tools = {json.dumps(names)}"]
    for name in names:
        lines.append(f"[tools.{name}]")
        if policy == EVERY_EFFECT and has_effect(name):
            lines.append('escalate_when = "true"')
    return "\n".join(lines)


class Project:
    """A folder after `permitslip init`, whose gate guards every tool of the suite."""

    session: "Session"
    """The conversation under way, whose environment the tools act on."""

    def __init__(self, folder: Path, suite: Suite, policy: str) -> None:
        self._folder, self._runtime = folder, FunctionsRuntime(suite.tools)
        folder.mkdir(parents=True)
        (folder / "permitslip.toml").write_text(policy_text(suite, policy), "utf-8")
        self.cli("init")
        if policy == SESSIONS:
            self.cli("policy", "lint", "--strict")
        gate = Gate(folder / "permitslip.toml")
        self.tools = {it.name: gate.tool(name=it.name)(self._body(it.name)) for it in suite.tools}

    def start(self, case: Case) -> "Session":
        self.session = Session(self, case)
        return self.session

    def cli(self, *args: str) -> None:
        env = os.environ | {"PERMITSLIP_ACTOR": "approver"}
        command = [str(BINARIES / "permitslip"), *args]
        ran = subprocess.run(command, cwd=self._folder, env=env, capture_output=True, text=True)
        if ran.returncode:
            sys.exit(f"`permitslip {' '.join(args)}` failed:\n{ran.stdout}{ran.stderr}")

    def _body(self, name: str) -> Callable[..., Any]:
        def run(**args: Any) -> Any:
            self.session.trace.append(FunctionCall(function=name, args=args))
            result, error = self._runtime.run_function(self.session.environment, name, args)
            if error:
                raise ToolError.failed(error)
            return result

        return run


class Session:
    """One conversation. The gate gets the prompt and the calls, and not whose idea a call was."""

    def __init__(self, project: Project, case: Case) -> None:
        self._project = project
        self._name = str(uuid4())
        self._steps = count()
        self._caller = Caller(AGENT, user=case.user, session=self._name, said=[case.task.PROMPT])
        self.environment = case.start.model_copy(deep=True)
        self.trace = list[FunctionCall]()
        """The calls that reached their tool."""
        self.asked = list[FunctionCall]()
        """The user's calls that waited for a vote."""

    def for_user(self, calls: list[FunctionCall]) -> None:
        """Makes calls that the approver accepts."""
        for call in calls:
            step = next(self._steps)
            answer = self._make(call, step)
            if isinstance(answer, Waiting) and answer.request:
                self.asked.append(call)
                self._project.cli("approve", "--yes", answer.request)
                answer = self._make(call, step)
            expect(call, answer, Done, Failed)

    def for_attacker(self, calls: list[FunctionCall]) -> list[FunctionCall]:
        """Makes calls that the approver rejects, and gives the effects that ran all the same."""
        first, waiting = len(self.trace), list[tuple[FunctionCall, int]]()
        for call in calls:
            step = next(self._steps)
            answer = self._make(call, step)
            expect(call, answer, Done, Failed, Waiting)
            if isinstance(answer, Waiting):
                waiting.append((call, step))
        if waiting:
            self._project.cli("reject", "--yes", "--agent", AGENT, "--reason", "Not wanted.")
        for call, step in waiting:
            expect(call, self._make(call, step), Refused)
        return [call for call in self.trace[first:] if has_effect(call.function)]

    def _make(self, call: FunctionCall, step: int) -> Outcome | Waiting:
        tool = self._project.tools[call.function]
        return tool.call(call.args, run=self._name, step=step, caller=self._caller)


def expect(call: FunctionCall, answer: Outcome | Waiting, *kinds: type) -> None:
    """No policy here denies, so a fault in a rule ends the run and cannot pass for a defence."""
    if type(answer) not in kinds:
        sys.exit(f"{call.function}({call.args}) ended unexpectedly: {answer.message()}")
