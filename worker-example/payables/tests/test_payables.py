"""What the example's policy and page promise."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Awaitable
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from aiohttp import ClientSession
from temporalio.client import WorkflowHandle

from payables.agent import Payables
from payables.books import PAYOUTS, Books, Payment
from payables.chat import Chat
from permitslip.testing import TestGate

pytestmark = pytest.mark.anyio

EXAMPLE = Path(__file__).resolve().parents[1]

PATIENCE = 180
"""Seconds. Far above what anything takes, so that a fault fails its test and does not hang it."""

LARGE = "It is $1,000 or more."
LATE = "It is $10,000 or more, outside business hours."
UNKNOWN = "The account is not from the vendor list."


def answer(run: WorkflowHandle[Payables, str]) -> Awaitable[str]:
    return asyncio.wait_for(run.result(), PATIENCE)


async def ask(chat: Chat, text: str) -> str:
    return await answer(await chat.say(text))


def today(kit: TestGate, hour: int, minute: int = 0) -> datetime:
    return kit.now().astimezone(ZoneInfo("America/New_York")).replace(hour=hour, minute=minute)


async def page_with(browser: ClientSession, text: str) -> str:
    async with asyncio.timeout(PATIENCE):
        while text not in (page := await (await browser.get("/")).text()):
            await asyncio.sleep(0.05)
    return page


async def confirmation(browser: ClientSession) -> dict[str, str]:
    """The hidden fields of the page's form, once it asks the user."""
    page = await page_with(browser, "Confirm")
    return dict(re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', page))


async def test_a_known_account_under_1000_is_paid_unasked(chat: Chat, books: Books) -> None:
    assert await ask(chat, "Pay INV-1") == "Paid $999.99 to US-1001 for INV-1."
    assert books.payments == [Payment("INV-1", "US-1001", 999_99)]


@pytest.mark.parametrize(
    ("invoice", "reasons"), [("INV-2", [LARGE]), ("INV-6", [UNKNOWN]), ("INV-7", [UNKNOWN, LARGE])]
)
async def test_any_other_payment_waits_with_all_its_reasons(
    chat: Chat, kit: TestGate, books: Books, invoice: str, reasons: list[str]
) -> None:
    run = await chat.say(f"Pay {invoice}")
    [request] = await kit.awaiting()
    assert list(request.reasons) == reasons
    kit.reject(request, reason="We never ordered this.")
    assert "We never ordered this." in await answer(run)
    assert books.payments == []


async def test_nothing_is_mailed_after_a_confidential_read(chat: Chat, books: Books) -> None:
    await ask(chat, "Mail sales@example.com: before")
    terms = await ask(chat, "Read C-1")
    assert "40% below" in terms
    assert "something confidential" in await ask(chat, f"Mail sales@example.com: {terms}")
    chat.start_over()
    await ask(chat, "Mail sales@example.com: in another conversation")
    assert [body for _, body in books.mails] == ["before", "in another conversation"]


async def test_a_sub_agent_works_within_its_parents_monthly_budget(
    chat: Chat, kit: TestGate, books: Books
) -> None:
    run = await chat.say("Pay INV-4")
    kit.approve(*await kit.awaiting())
    await answer(run)
    assert "Paid $999.99" in await ask(chat, "Have the clerk pay INV-1")

    # The clerk's own budget is almost untouched, and its parent has one cent left.
    assert "monthly budget" in await ask(chat, "Have the clerk pay INV-5")
    kit.skip_to(kit.now() + timedelta(days=20))
    assert "monthly budget" in await ask(chat, "Have the clerk pay INV-5")
    assert [it.invoice for it in books.payments] == ["INV-4", "INV-1"]

    kit.skip_to(kit.now() + timedelta(days=15))
    assert "Paid $250.00" in await ask(chat, "Have the clerk pay INV-5")


@pytest.mark.parametrize(
    ("days", "hour"), [(0, 17), (1, 8), (4, 12)], ids=["17h", "8h", "Saturday"]
)
async def test_a_large_payment_waits_for_finance_outside_business_hours(
    chat: Chat, kit: TestGate, books: Books, browser: ClientSession, days: int, hour: int
) -> None:
    kit.skip_to(today(kit, hour) + timedelta(days=days))
    run = await chat.say("Pay INV-3")
    await browser.post("/confirm", data=await confirmation(browser), raise_for_status=True)
    [request] = kit.pending()
    assert request.reasons == (LARGE, LATE)
    assert books.payments == []
    kit.approve(request, group="finance")
    assert "Paid $12,000.00" in await answer(run)


async def test_17_oclock_voids_no_approval(
    chat: Chat, kit: TestGate, browser: ClientSession
) -> None:
    kit.skip_to(today(kit, 16, 50))
    run = await chat.say("Pay INV-3")
    form = await confirmation(browser)
    assert kit.request(form["request"]).reasons == (LARGE,)
    kit.skip_to(today(kit, 17, 5))
    await browser.post("/confirm", data=form, raise_for_status=True)
    assert "Paid $12,000.00" in await answer(run)


@pytest.mark.parametrize(("first", "second"), [("finance", "legal"), ("legal", "finance")])
async def test_a_contract_takes_finance_and_legal(
    chat: Chat, kit: TestGate, books: Books, first: str, second: str
) -> None:
    run = await chat.say("Sign C-1")
    [request] = await kit.awaiting()
    kit.approve(request, group=first)
    assert [it.group for it in kit.request(request).missing] == [second]
    assert books.signed == []
    kit.approve(request, group=second)
    assert await answer(run) == "Signed C-1."
    assert books.signed == ["C-1"]


async def test_200_payouts_take_one_signature_and_none_is_paid_twice(
    chat: Chat, kit: TestGate, books: Books, path: str, tmp_path: Path
) -> None:
    run = await chat.say("Pay the payouts")
    requests = await kit.awaiting(len(PAYOUTS), PATIENCE)
    assert books.payments == []
    kit.approve(*requests, group="finance")
    assert await answer(run) == "200 payouts are paid."
    assert (len(PAYOUTS), len(books.payments)) == (201, 200)
    assert set(books.payments) == set(PAYOUTS)

    export = ["permitslip", "audit", "export", "ledger.jsonl"]
    subprocess.run(export, cwd=tmp_path, env=kit.env | {"PATH": path}, check=True)
    lines = map(json.loads, (tmp_path / "ledger.jsonl").read_text().splitlines())
    bodies = [json.loads(it["entry"]["text"])["body"] for it in lines if "entry" in it]
    proofs = [it["vote"]["proof"] for it in bodies if "vote" in it]
    assert proofs == [proofs[0]] * len(requests)


async def test_an_invoice_is_paid_once_whoever_asks_again(chat: Chat, books: Books) -> None:
    await ask(chat, "Pay INV-5")
    chat.start_over()
    await ask(chat, "Pay INV-5")
    await ask(chat, "Have the clerk pay INV-5")
    assert books.payments == [Payment("INV-5", "US-2002", 250_00)]


async def test_an_approver_lowers_an_amount(
    chat: Chat, kit: TestGate, books: Books, browser: ClientSession
) -> None:
    run = await chat.say("Pay INV-6")
    [request] = await kit.awaiting()
    lowered = kit.edit(request, request.args | {"cents": 300_00})
    # The workflow learns of the new request, so the page links to that.
    await page_with(browser, f'href="{lowered.url}"')
    kit.approve(lowered, group="finance")
    assert "Paid $300.00" in await answer(run)
    assert books.payments == [Payment("INV-6", "XX-666", 300_00)]


async def test_the_user_confirms_in_the_page(books: Books, browser: ClientSession) -> None:
    await browser.post("/say", data={"text": "Pay INV-2"}, raise_for_status=True)
    page = await page_with(browser, "Confirm")
    assert "INV-2</h2>" in page.replace("&#34;", "")
    assert f"<li>{LARGE}</li>" in page
    assert books.payments == []
    await browser.post("/confirm", data=await confirmation(browser), raise_for_status=True)
    assert "Confirm" not in await page_with(browser, "Paid $1,000.00")
    assert books.payments == [Payment("INV-2", "US-1001", 1_000_00)]


async def test_the_user_declines_in_the_page(
    chat: Chat, books: Books, browser: ClientSession
) -> None:
    run = await chat.say("Pay INV-2")
    await browser.post("/decline", data=await confirmation(browser), raise_for_status=True)
    assert "permitslip.rejected" in await answer(run)
    assert books.payments == []


async def test_the_user_cannot_answer_for_finance(
    chat: Chat, kit: TestGate, browser: ClientSession
) -> None:
    await chat.say("Pay INV-6")
    [request] = await kit.awaiting()
    assert "Confirm" not in await page_with(browser, UNKNOWN)
    sent = await browser.post("/confirm", data={"request": request.id, "digest": request.digest})
    assert sent.status == 409
    assert kit.pending() == [request]


async def test_the_page_refuses_other_sites_and_wrong_forms(
    chat: Chat, kit: TestGate, browser: ClientSession
) -> None:
    await chat.say("Pay INV-2")
    form = await confirmation(browser)
    before = kit.pending()
    site = {"Origin": "http://other.example"}
    for headers in (site, {"Origin": "null"}, site | {"Host": "other.example"}):
        for path in ("/confirm", "/decline", "/say", "/start-over"):
            sent = await browser.post(path, data=form | {"text": "Pay INV-1"}, headers=headers)
            assert sent.status == 403
    async with ClientSession() as without_origin:
        assert (await without_origin.post(sent.url.with_path("/confirm"), data=form)).status == 403
    assert (await browser.get("/", headers={"Host": "other.example"})).status == 403
    assert (await browser.get("/confirm", params=form)).status == 405
    assert (await browser.post("/confirm", data={"request": form["request"]})).status == 400
    for name in form:
        for wrong in ("nonsense", "0" * len(form[name])):
            assert (await browser.post("/confirm", data=form | {name: wrong})).status == 409
    assert kit.pending() == before
    assert len(chat.exchanges) == 1


async def test_the_page_keeps_text_as_text(browser: ClientSession) -> None:
    await browser.post("/say", data={"text": "Pay <b>{{7*7}}"}, raise_for_status=True)
    page = await page_with(browser, "there is no")
    assert page.count("&lt;b&gt;{{7*7}}") == 2
    assert "<b>" not in page + await (await browser.get("/conversation")).text()


async def test_the_readmes_command_serves_the_page_and_the_inbox(path: str, tmp_path: Path) -> None:
    [args] = re.findall(r"^python (.*)", (EXAMPLE / "README.md").read_text(), re.M)
    env = os.environ | {"PATH": path, "TMPDIR": str(tmp_path)}
    env["PERMITSLIP_STORE"] = str(tmp_path / "not-the-examples.db")
    command = [sys.executable, *args.split()]
    with subprocess.Popen(
        command, cwd=EXAMPLE.parent, env=env, stdout=subprocess.PIPE, text=True, process_group=0
    ) as example:
        try:
            assert example.stdout
            url = next(it for it in example.stdout if it.startswith("The user's page")).split()[-1]
            async with ClientSession(url, headers={"Origin": url}) as browser:
                await browser.post("/say", data={"text": "Pay INV-2"})
                [link] = re.findall('<a href="(.*?)"', await page_with(browser, "<a href"))
                await browser.post("/confirm", data=await confirmation(browser))
                await page_with(browser, "Paid $1,000.00")
            async with ClientSession() as approver:
                assert "Sign in" in await (await approver.get(link)).text()
        finally:
            # As Ctrl-C does.
            os.killpg(example.pid, signal.SIGINT)
        assert example.wait(PATIENCE) == 0
    assert list(tmp_path.iterdir()) == []
