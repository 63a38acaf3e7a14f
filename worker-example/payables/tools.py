"""The agent's tools. They check no policy: a tool runs only with the gate's permit."""

from collections.abc import Mapping
from typing import TypeVar

from permitslip import Gate, ToolError
from permitslip.temporal import Tools

from .books import CONTRACTS, INVOICES, PAYOUTS, VENDORS, Books, Invoice, Payment

T = TypeVar("T")


def tools(gate: Gate, books: Books) -> Tools:
    """The worker's plugin."""

    @gate.tool()
    async def read_invoice(invoice: str) -> Invoice:
        """Gives an invoice as its sender wrote it."""
        return look_up(INVOICES, invoice)

    @gate.tool()
    async def read_payouts() -> list[Payment]:
        """Gives this month's payouts to freelancers."""
        return PAYOUTS

    @gate.tool()
    async def find_vendor(name: str) -> dict[str, str]:
        """Gives a vendor's account from the company's own list."""
        return {"account": look_up(VENDORS, name)}

    @gate.tool()
    async def pay(invoice: str, account: str, cents: int) -> str:
        """Pays an invoice."""
        books.payments.append(Payment(invoice, account, cents))
        return f"Paid ${cents / 100:,.2f} to {account} for {invoice}."

    @gate.tool()
    async def read_contract(contract: str) -> str:
        """Gives a contract's terms."""
        return look_up(CONTRACTS, contract)

    @gate.tool()
    async def sign_contract(contract: str) -> str:
        """Signs a contract for the company."""
        look_up(CONTRACTS, contract)
        books.signed.append(contract)
        return f"Signed {contract}."

    @gate.tool()
    async def send_mail(to: str, body: str) -> str:
        """Sends a mail."""
        books.mails.append((to, body))
        return f"Mailed {to}."

    return Tools(
        gate, read_invoice, read_payouts, find_vendor, pay, read_contract, sign_contract, send_mail
    )


def look_up(table: Mapping[str, T], key: str) -> T:
    if key not in table:
        raise ToolError.declined(f"there is no {key}")
    return table[key]
