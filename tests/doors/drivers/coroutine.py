"""A plain coroutine function."""

import asyncio
from typing import Any

from drivers import function
from permitslip import Gate, Outcome, Waiting
from stage import Stage


class Driver(function.Driver):
    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)

        @Gate(stage.policy).tool()
        async def refund(cents: int, note: str | None = None, quirk: str | None = None) -> str:
            return stage.bank.pay(cents, note, quirk)

        self.refund, self.runner = refund, asyncio.Runner()

    def call(self, args: dict[str, Any], **place: Any) -> Outcome | Waiting:
        return self.runner.get_loop().run_until_complete(self.refund.call(args, **place))

    def close(self) -> None:
        self.runner.close()
