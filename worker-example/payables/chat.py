"""One user's conversation with the agent, in which each message starts a workflow."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from uuid import uuid4

from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError, WorkflowHandle
from temporalio.service import RPCError
from temporalio.worker import Worker

from permitslip import Gate, Waiting

from .agent import Message, Payables
from .books import Books
from .model import next_turn
from .tools import tools


@dataclass
class Exchange:
    """A message, and how the agent's work on it stands."""

    text: str
    run: WorkflowHandle[Payables, str]
    answer: str | None = None
    waiting: list[Waiting] = field(default_factory=list)

    async def refresh(self) -> None:
        if self.answer is not None:
            return
        if (await self.run.describe()).status == WorkflowExecutionStatus.RUNNING:
            # A busy workflow answers late. The page then shows what it knew before.
            soon = timedelta(seconds=2)
            with suppress(RPCError):
                self.waiting = await self.run.query(Payables.waiting, rpc_timeout=soon)
            return
        try:
            self.answer = await self.run.result()
        except WorkflowFailureError:
            self.answer = "The workflow ended without an answer."


class Chat:
    def __init__(self, client: Client, task_queue: str, user: str) -> None:
        self.client = client
        self.task_queue = task_queue
        self.user = user
        self.start_over()

    def start_over(self) -> None:
        """Begins a conversation of which the gate remembers nothing."""
        self.conversation = str(uuid4())
        self.exchanges: list[Exchange] = []

    async def say(self, text: str) -> WorkflowHandle[Payables, str]:
        message = Message(self.user, self.conversation, text)
        run = await self.client.start_workflow(
            Payables.run, message, id=f"payables-{uuid4()}", task_queue=self.task_queue
        )
        self.exchanges.append(Exchange(text, run))
        return run


@asynccontextmanager
async def chatting(client: Client, gate: Gate, books: Books, user: str) -> AsyncIterator[Chat]:
    """Runs a worker, on a task queue of its own since the books are in this process's memory."""
    queue = f"payables-{uuid4()}"
    async with Worker(
        client,
        task_queue=queue,
        workflows=[Payables],
        activities=[next_turn],
        plugins=[tools(gate, books)],
    ):
        yield Chat(client, queue, user)
