"""A real Temporal server for all tests, and for each a throwaway gate, a worker and the page."""

import os
import shutil
from collections.abc import AsyncIterator, Iterator
from datetime import timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from aiohttp import ClientSession
from temporalio.client import Client
from temporalio.testing import WorkflowEnvironment

from payables.books import Books
from payables.chat import Chat, chatting
from payables.page import serving
from permitslip.testing import TestGate

EXAMPLE = Path(__file__).resolve().parents[1]


@pytest.fixture(scope="module")
def anyio_backend() -> str:
    return "asyncio"


@pytest.fixture(scope="module")
def path() -> str:
    """`PATH`, with this checkout's `permitslip` and the `temporal` that its tests install."""
    built = Path(os.environ.get("PERMITSLIP_BINARIES", EXAMPLE.parents[1] / "target/debug"))
    cache = os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")
    installed = f"{cache}/permitslip/temporalio-cli/bin"
    return os.pathsep.join([str(built.resolve()), os.environ["PATH"], installed])


@pytest.fixture(scope="module")
async def client(path: str) -> AsyncIterator[Client]:
    installed = shutil.which("temporal", path=path)
    async with await WorkflowEnvironment.start_local(dev_server_existing_path=installed) as server:
        yield server.client


@pytest.fixture
def kit() -> Iterator[TestGate]:
    """A gate whose clock shows 10:00 in New York, on the first Tuesday of a month."""
    with TestGate(EXAMPLE / "permitslip.toml") as kit:
        day = kit.now().astimezone(ZoneInfo("America/New_York")) + timedelta(days=1)
        while day.isoweekday() != 2 or day.day > 7:
            day += timedelta(days=1)
        kit.skip_to(day.replace(hour=10, minute=0))
        yield kit


@pytest.fixture
def books() -> Books:
    return Books()


@pytest.fixture
async def chat(client: Client, kit: TestGate, books: Books) -> AsyncIterator[Chat]:
    async with chatting(client, kit.gate, books, user="buyer-7") as chat:
        yield chat


@pytest.fixture
async def browser(chat: Chat, kit: TestGate) -> AsyncIterator[ClientSession]:
    """An HTTP client that posts as a browser does from the page."""
    application = kit.gate.application(kit.application_key("payables", "clerk"))
    async with (
        serving(chat, application) as page,
        ClientSession(page, headers={"Origin": page}) as browser,
    ):
        yield browser
