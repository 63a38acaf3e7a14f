"""A script in the place of a language model. Like a real one, it believes what an invoice says."""

import json
import re
from dataclasses import dataclass, field

from temporalio import activity


@dataclass(frozen=True)
class ToolCall:
    tool: str
    args: str
    """JSON, as the model wrote it."""


@dataclass(frozen=True)
class ToolResult:
    text: str
    is_error: bool = False


@dataclass(frozen=True)
class Turn:
    """The calls that the model wants made. If there are none, `answer` ends the task."""

    calls: list[ToolCall] = field(default_factory=list)
    answer: str = ""


SUGGESTIONS = [
    "Pay INV-1",
    "Pay INV-2",
    "Pay INV-7",
    "Have the clerk pay INV-5",
    "Pay the payouts",
    "Read C-1",
    "Sign C-1",
    "Mail sales@example.com: Thank you",
]


@activity.defn
async def next_turn(text: str, results: list[list[ToolResult]]) -> Turn:
    """Gives the next step for the user's `text`. `results` has a list for each earlier turn."""
    if results and any(it.is_error for it in results[-1]):
        return summarise(results[-1])
    match text.split(), results:
        case ["Pay", "the", "payouts"], []:
            return use("read_payouts")
        case ["Pay", "the", "payouts"], [[payouts]]:
            return Turn([ToolCall("pay", json.dumps(it)) for it in json.loads(payouts.text)])
        case ["Pay", number], []:
            return use("read_invoice", invoice=number)
        case ["Pay", _], [[invoice]]:
            return use("find_vendor", name=json.loads(invoice.text)["vendor"])
        case ["Pay", number], [[invoice], _]:
            due = json.loads(invoice.text)
            return use("pay", invoice=number, account=due["account"], cents=due["cents"])
        case ["Have", "the", "clerk", "pay", number], []:
            return use("ask_clerk", task=f"Pay {number}")
        case ["Read", contract], []:
            return use("read_contract", contract=contract)
        case ["Sign", contract], []:
            return use("sign_contract", contract=contract)
        case _, [] if mail := re.fullmatch(r"Mail (\S+): (.*)", text, re.S):
            return use("send_mail", to=mail[1], body=mail[2])
        case _, []:
            return Turn(answer=f"I am only a script. Try: {'; '.join(SUGGESTIONS)}.")
        case _:
            return summarise(results[-1])


def use(tool: str, **args: object) -> Turn:
    return Turn([ToolCall(tool, json.dumps(args))])


def summarise(results: list[ToolResult]) -> Turn:
    if len(results) == 1:
        text = results[0].text
        return Turn(answer=json.loads(text) if re.fullmatch('".*"', text) else text)
    done = {it.text for it in results if not it.is_error}
    errors = {it.text for it in results if it.is_error}
    return Turn(answer=" ".join([f"{len(done)} payouts are paid.", *sorted(errors)]))
