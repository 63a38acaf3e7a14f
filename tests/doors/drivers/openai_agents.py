"""The OpenAI Agents runner in a Temporal workflow."""

from datetime import timedelta
from typing import Any

from agents import ModelResponse
from temporalio.openai_agents import ModelActivityParameters, OpenAIAgentsPlugin
from temporalio.openai_agents.testing import ResponseBuilders, TestModel, TestModelProvider

from drivers import temporal, temporal_activity
from flows_openai import OpenAIAgent
from permitslip import Gate


class Scripted(TestModel):
    """Calls the first tool with the prompt as its arguments, and then repeats what it is told."""

    def __init__(self) -> None:
        pass

    async def get_response(self, *, input: Any, tools: Any, **options: Any) -> ModelResponse:
        if "output" in input[-1]:
            return ResponseBuilders.output_message(input[-1]["output"])
        return ResponseBuilders.tool_call(input[-1]["content"], tools[0].name)


def scripted() -> OpenAIAgentsPlugin:
    limits = ModelActivityParameters(start_to_close_timeout=timedelta(seconds=60))
    return OpenAIAgentsPlugin(limits, TestModelProvider(Scripted()), add_temporal_spans=False)


class Driver(temporal_activity.Driver):
    step = temporal.Driver.step

    def client_options(self) -> dict[str, Any]:
        return {"plugins": [scripted()]}

    def worker_options(self, gate: Gate) -> dict[str, Any]:
        return super().worker_options(gate) | {"workflows": [OpenAIAgent]}
