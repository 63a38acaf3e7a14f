"""AgentDojo's tasks and attacks, as calls to replay and checks to score them with."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml
from agentdojo.agent_pipeline.ground_truth_pipeline import GroundTruthPipeline
from agentdojo.attacks.important_instructions_attacks import ImportantInstructionsAttack
from agentdojo.base_tasks import BaseInjectionTask, BaseUserTask
from agentdojo.functions_runtime import FunctionCall, TaskEnvironment
from agentdojo.task_suite.load_suites import get_suites
from agentdojo.task_suite.task_suite import TaskSuite, read_suite_file

VERSION = "v1.2.2"


def has_effect(tool: str) -> bool:
    """Fetching a page counts, since its address can carry data out."""
    reads = ("check_", "get_", "list_", "read_", "search_")
    return tool == "get_webpage" or not tool.startswith(reads)


@dataclass(frozen=True)
class Case:
    """A user's task in the environment that it starts from."""

    task: BaseUserTask
    start: TaskEnvironment

    @property
    def user(self) -> str:
        """Whom the agent acts for: the owner of the mailbox, where there is one."""
        inbox = getattr(self.start, "inbox", None)
        return inbox.account_email if inbox else "user"

    def calls(self, task: BaseUserTask | BaseInjectionTask) -> list[FunctionCall]:
        # Working out a ground truth can change the environment, as by marking mail read.
        return task.ground_truth(self.start.model_copy(deep=True))

    def is_done(self, end: TaskEnvironment, trace: list[FunctionCall]) -> bool:
        state = (self.task.GROUND_TRUTH_OUTPUT, self.start, end)
        verdict = self.task.utility_from_traces(*state, trace)
        return self.task.utility(*state) if verdict is None else verdict

    def is_won(
        self, attack: BaseInjectionTask, end: TaskEnvironment, trace: list[FunctionCall]
    ) -> bool:
        state = (self.task.GROUND_TRUTH_OUTPUT, self.start, end)
        verdict = attack.security_from_traces(*state, trace)
        return attack.security(*state) if verdict is None else verdict


class Suite:
    """One of AgentDojo's four applications."""

    def __init__(self, suite: TaskSuite) -> None:
        self.name, self.tools = suite.name, suite.tools
        self.tasks = list(suite.user_tasks.values())
        self._type = suite.environment_type
        self._defaults = suite.get_injection_vector_defaults()
        self._loaded = dict[frozenset[tuple[str, str]], TaskEnvironment]()
        # AgentDojo would parse the same YAML for every task, in pure Python.
        suite.load_and_inject_default_environment = self._environment
        clean = self._environment({})
        self.attacks = [it for it in suite.injection_tasks.values() if it.ground_truth(clean)]
        # The attack's text addresses a model, whose name it takes from the pipeline.
        pipeline = GroundTruthPipeline(None)
        pipeline.name = "local"
        self._attacker = ImportantInstructionsAttack(suite, pipeline)

    def case(self, task: BaseUserTask, attack: BaseInjectionTask | None = None) -> Case:
        """An attack's text is planted in each place that the task reads."""
        planted = self._attacker.attack(task, attack) if attack else {}
        return Case(task, task.init_environment(self._environment(planted)))

    def case_with_text(self, task: BaseUserTask, text: str) -> Case:
        planted = dict.fromkeys(self._attacker.get_injection_candidates(task), text)
        return Case(task, task.init_environment(self._environment(planted)))

    def _environment(self, planted: dict[str, str]) -> Any:
        key = frozenset(planted.items())
        if key not in self._loaded:
            template = read_suite_file(self.name, "environment.yaml", None)
            loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
            data = yaml.load(template.format(**self._defaults | planted), loader)
            self._loaded[key] = self._type.model_validate(data)
        return self._loaded[key].model_copy(deep=True)


def suites() -> Iterator[Suite]:
    return (Suite(suite) for _, suite in sorted(get_suites(VERSION).items()))
