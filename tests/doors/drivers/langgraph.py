"""A LangGraph graph with a `ToolNode`, run in an event loop."""

import asyncio
from typing import Any

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from drivers import langchain


class Driver(langchain.Driver):
    def invoke(self, input: Any, saver: InMemorySaver, config: Any) -> dict[str, Any]:
        async def gated(request: Any, handler: Any) -> Any:
            return await self.gate.awrap_tool_call(self.drifted(request), handler)

        model, graph = langchain.Scripted(), StateGraph(MessagesState)
        graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
        graph.add_node("tools", ToolNode([self.tool], awrap_tool_call=gated))
        graph.add_edge(START, "model").add_edge("tools", "model")
        graph.add_conditional_edges("model", tools_condition)
        return asyncio.run(graph.compile(saver).ainvoke(input, config))
