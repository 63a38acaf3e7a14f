"""Temporal's Python SDK: calls in workflows, tools on workers, and a guard for existing activities.

It speaks the protocol of the Rust SDK, so a workflow in either language can use the other's worker.
"""

from ._activity import ActivityTool
from ._calls import Options, call, call_activity, resolution, tools_for
from ._guard import Guard
from ._plugins import Calls, Tools
from ._protocol import ToolSpec

__all__ = [
    "ActivityTool",
    "Calls",
    "Guard",
    "Options",
    "ToolSpec",
    "Tools",
    "call",
    "call_activity",
    "resolution",
    "tools_for",
]
