"""Runs the example in a temporary folder until Ctrl-C: Temporal, the inbox, a worker, the page."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from temporalio.testing import WorkflowEnvironment

from permitslip import Gate

from .books import Books
from .chat import chatting
from .page import serving


def permitslip(*args: str) -> str:
    ran = subprocess.run(["permitslip", *args], capture_output=True, text=True)
    if ran.returncode != 0:
        sys.exit(ran.stderr)
    return ran.stdout.strip()


@contextmanager
def inbox() -> Iterator[None]:
    """Serves the approvers' inbox on a free port, where the links of waiting calls then lead."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    os.environ["PERMITSLIP_URL"] = f"http://localhost:{port}"
    command = ["permitslip", "serve", "--listen", f"127.0.0.1:{port}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            if not (server.stdout and server.stdout.readline()):
                sys.exit("The inbox did not start.")
            yield
        finally:
            server.terminate()


async def serve() -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    finance = permitslip("approver", "invite", "finance-lead", "--group", "finance")
    legal = permitslip("approver", "invite", "legal-lead", "--group", "legal")
    agents = ["--agent", "payables", "--agent", "clerk"]
    key = permitslip("api-key", "add", "page", "--application", *agents)
    gate = Gate("permitslip.toml")
    installed = shutil.which("temporal")
    async with (
        await WorkflowEnvironment.start_local(dev_server_existing_path=installed) as temporal,
        chatting(temporal.client, gate, Books(), user="buyer-7") as chat,
        serving(chat, gate.application(key)) as page,
    ):
        print(f"\nTo approve for finance: {finance}")
        print(f"To approve for legal:   {legal}")
        print(f"The user's page:        {page}", flush=True)
        await stop.wait()


def main() -> None:
    if not shutil.which("permitslip"):
        sys.exit("Put the `permitslip` command on PATH.")
    # These could name a real store, whose policy the example would replace.
    for name in [it for it in os.environ if it.startswith("PERMITSLIP_")]:
        del os.environ[name]
    policy = Path(__file__).with_name("permitslip.toml")
    with TemporaryDirectory() as folder, chdir(folder):
        shutil.copy(policy, folder)
        permitslip("init")
        with inbox():
            asyncio.run(serve())


if __name__ == "__main__":
    main()
