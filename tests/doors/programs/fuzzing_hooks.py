"""Makes about half of schemathesis's calls those of the agent that its API key speaks for."""

from typing import Any

import schemathesis


@schemathesis.hook
def before_call(context: Any, case: Any, kwargs: Any) -> None:
    body = case.body
    if isinstance(body, dict) and len(repr(body)) % 2:
        if isinstance(body.get("agent"), str):
            body["agent"] = "support"
        if isinstance(body.get("context"), dict):
            body["context"]["agent_id"] = "support"
