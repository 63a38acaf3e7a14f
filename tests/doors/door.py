"""What the scenarios need of a door. Each file in `drivers/` has a class `Driver` of this kind."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stage import Stage

AGENT, USER = "support", "customer-7"


def names() -> list[str]:
    """The doors that have a driver."""
    return sorted(file.stem for file in (Path(__file__).parent / "drivers").glob("[a-z]*.py"))


@dataclass(frozen=True)
class Turn:
    """How far an agent got with one call of `refund`."""

    told: str | None
    """What the model was told, or the error that ended the run. `None` while the call waits."""
    saved: Any = None
    """What the application keeps, to resume from."""
    notice: str = ""
    """What the door gave the application or the model about a call that waits."""


@dataclass(frozen=True)
class Message:
    """A user's message in a conversation, which makes the model call `refund`."""

    cents: int
    note: str
    is_said: bool = False
    """Whether the message holds the note. If not, the model has it from somewhere else."""
    session: str = "chat-1"
    user: str = USER

    @property
    def args(self) -> dict[str, Any]:
        return {"cents": self.cents, "note": self.note}

    @property
    def text(self) -> str:
        """The arguments, as the scripted models take them. Escapes hide a note that is not said."""
        note = self.note if self.is_said else "".join(f"\\u{ord(it):04x}" for it in self.note)
        return f'{{"cents": {self.cents}, "note": "{note}"}}'


class Door(ABC):
    """An agent whose one tool, `refund(cents, note, quirk)`, is `stage.bank.pay` behind a gate.

    A driver is ready when it is made, and gives the gate the facts that the bank had then. The tool
    runs only while `ask` or `resume` does.
    """

    is_timed = True
    """Whether the time of a turn says anything about the door."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.is_observed = 'mode = "observe"' in stage.policy.read_text()

    def facts_of(self, tool: str = "refund") -> dict[str, Any]:
        """The setting `facts` of a framework's adapter."""
        return {tool: self.stage.bank.facts} if self.stage.bank.facts else {}

    @abstractmethod
    def ask(self, args: dict[str, Any]) -> Turn:
        """Has the model of `AGENT`, acting for `USER`, make a new call in a new run."""

    @abstractmethod
    def chat(self, message: Message) -> Turn:
        """Has the model make a new call in a conversation, named as the door's users would."""

    def notice(self, turn: Turn) -> str:
        """What the application can tell its user about a call that waits."""
        return turn.notice

    def repeat(self, count: int, args: dict[str, Any]) -> list[str | None]:
        """Makes so many new calls, for the benchmark, and gives what the model was told."""
        return [self.ask(args).told for _ in range(count)]

    @abstractmethod
    def resume(self, saved: Any, *, args: dict[str, Any] | None = None, user: str = USER) -> Turn:
        """Goes on from a saved state, with the framework's own flag set to "approved".

        The same state may be resumed twice. With `args`, something has changed the call's
        arguments since it was saved; with `user`, somebody else resumes it.
        """

    def close(self) -> None:  # noqa: B027
        """Stops whatever the driver started."""
