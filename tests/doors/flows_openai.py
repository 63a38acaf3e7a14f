"""A workflow that runs an OpenAI agent."""

from agents import Agent, RunConfig, Runner
from temporalio import workflow

from flows import CALLER, Payments, Step, announce
from permitslip.openai_agents import activity_as_tool


@workflow.defn(name="Agent")
class OpenAIAgent:
    @workflow.run
    async def run(self, steps: list[Step]) -> list[str]:
        tool = activity_as_tool(Payments.refund, steps[0].caller, on_waiting=announce)
        agent = Agent("support", tools=[tool])
        result = await Runner.run(agent, steps[0].args, run_config=RunConfig(tracing_disabled=True))
        return [result.final_output]


@workflow.defn
class Delegating:
    """Hands its prompt to another agent, which is a tool or a child workflow."""

    @workflow.run
    async def run(self, how: str) -> str:
        prompt = '{"cents": 100, "note": "XX-666"}'
        if how == "child":
            return (await workflow.execute_child_workflow(OpenAIAgent.run, [Step(prompt)]))[0]
        helper = Agent("helper", tools=[activity_as_tool(Payments.refund, CALLER)])
        tool = helper.as_tool("helper", "Pays.", input_builder=lambda _: prompt)
        config = RunConfig(tracing_disabled=how == "untraced tool")
        result = await Runner.run(Agent("lead", tools=[tool]), '{"input": ""}', run_config=config)
        return result.final_output
