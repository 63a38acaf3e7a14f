"""A gate between an AI agent and its tools.

`Gate.tool` gates a plain function. Each framework has a module of its own, such as
`permitslip.temporal`. Decisions, hashes, tokens and signatures are made by the Rust gate inside.
"""

from ._caller import Caller
from ._gate import Gate
from ._native import GateError, PermitError
from ._outcome import Done, Failed, InvalidArguments, Outcome, Refused, ToolError, Unknown, Waiting
from ._permit import Permit, VerifiedPermit, Verifier, current_permit
from ._tool import AsyncTool, Tool

__all__ = [
    "AsyncTool",
    "Caller",
    "Done",
    "Failed",
    "Gate",
    "GateError",
    "InvalidArguments",
    "Outcome",
    "Permit",
    "PermitError",
    "Refused",
    "Tool",
    "ToolError",
    "Unknown",
    "VerifiedPermit",
    "Verifier",
    "Waiting",
    "current_permit",
]
