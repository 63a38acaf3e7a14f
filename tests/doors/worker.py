"""A Python worker at the Rust tests' `Site`, which is the first line of input, until input ends."""

import asyncio
import json
import os
import sys
from datetime import timedelta
from pathlib import Path

from temporalio.client import Client
from temporalio.worker import Worker

from stage import Bank


async def main() -> None:
    # `stage` has put the package on the path.
    from flows import Agent, Relay
    from permitslip import Gate
    from permitslip.temporal import Tools

    site = json.loads(sys.stdin.readline())
    os.environ.update(PERMITSLIP_KEYS=site["keys"], PERMITSLIP_STORE=site["store"])
    gate = Gate(policy=None)
    async with Worker(
        await Client.connect(site["address"]),
        task_queue=site["queue"],
        workflows=[Agent, Relay],
        plugins=[Tools(gate, gate.tool(name="refund")(Bank(Path(site["bank"])).pay))],
        # The next worker takes over soon after a kill.
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
    ):
        await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main())
