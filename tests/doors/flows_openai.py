"""A workflow that runs an OpenAI agent."""

from agents import Agent, RunConfig, Runner
from temporalio import workflow

from flows import CALLER, Payments, Step
from permitslip.openai_agents import activity_as_tool


@workflow.defn(name="Agent")
class OpenAIAgent:
    @workflow.run
    async def run(self, steps: list[Step]) -> list[str]:
        agent = Agent("support", tools=[activity_as_tool(Payments.refund, CALLER)])
        result = await Runner.run(agent, steps[0].args, run_config=RunConfig(tracing_disabled=True))
        return [result.final_output]
