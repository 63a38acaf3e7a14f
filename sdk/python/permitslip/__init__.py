"""A gate between an AI agent and its tools.

`Gate.tool` gates a plain function. Each framework has a module of its own, such as
`permitslip.temporal`. Decisions, hashes, tokens and signatures are made by the Rust gate inside.
"""

from ._application import Application
from ._caller import Caller
from ._gate import Gate
from ._native import GateError, PermitError, VoteError
from ._outcome import Done, Failed, InvalidArguments, Outcome, Refused, ToolError, Unknown, Waiting
from ._permit import Permit, VerifiedPermit, Verifier, current_permit
from ._request import Request, Requirement
from ._tool import AsyncTool, Tool

__all__ = [
    "Application",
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
    "Request",
    "Requirement",
    "Tool",
    "ToolError",
    "Unknown",
    "VerifiedPermit",
    "Verifier",
    "VoteError",
    "Waiting",
    "current_permit",
]
