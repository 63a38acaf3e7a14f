"""The application's own page, where the user talks to the agent and confirms its payments."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Literal

from aiohttp import web
from aiohttp.typedefs import Handler
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from permitslip import Application, VoteError

from .chat import Chat
from .model import SUGGESTIONS

FILES = Path(__file__).parent / "web"

# Users, models and invoices all write text that is shown here, so everything is escaped.
TEMPLATES = Environment(loader=FileSystemLoader(FILES), autoescape=True, undefined=StrictUndefined)

POLICY = "default-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

VERDICTS: dict[str, Literal["approve", "reject"]] = {"confirm": "approve", "decline": "reject"}


class Page:
    """The gate takes this page's word for who confirms. Yours would ask its own sign-in."""

    def __init__(self, chat: Chat, application: Application) -> None:
        self.chat = chat
        self.application = application

    async def whole(self, _: web.Request) -> web.Response:
        return await self.render("page.html")

    async def conversation(self, _: web.Request) -> web.Response:
        return await self.render("conversation.html")

    async def say(self, request: web.Request) -> web.Response:
        await self.chat.say(await field(request, "text"))
        raise web.HTTPSeeOther("/")

    async def start_over(self, _: web.Request) -> web.Response:
        self.chat.start_over()
        raise web.HTTPSeeOther("/")

    async def vote(self, request: web.Request) -> web.Response:
        # The digest comes back from the form, so that the vote is on what the user saw.
        id, digest = await field(request, "request"), await field(request, "digest")
        verdict = VERDICTS[request.match_info["answer"]]
        try:
            await self.application.avote(id, digest, verdict, user=self.chat.user)
        except (VoteError, LookupError, ValueError) as error:
            return await self.render("page.html", f"Your answer did not count: {error}", 409)
        raise web.HTTPSeeOther("/")

    async def render(self, template: str, problem: str = "", status: int = 200) -> web.Response:
        for exchange in self.chat.exchanges:
            await exchange.refresh()
        pending = await self.application.apending(self.chat.user, limit=1000)
        text = TEMPLATES.get_template(template).render(
            chat=self.chat,
            to_confirm=[it for it in pending if any(need.by == "user" for need in it.missing)],
            suggestions=SUGGESTIONS,
            problem=problem,
        )
        headers = {"Content-Security-Policy": POLICY, "Cache-Control": "no-store"}
        return web.Response(text=text, status=status, content_type="text/html", headers=headers)


async def field(request: web.Request, name: str) -> str:
    value = (await request.post()).get(name)
    if not isinstance(value, str) or not value.strip():
        raise web.HTTPBadRequest(text=f"The form has no {name}.")
    return value


@web.middleware
async def same_site_only(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Without this, any site that the user visits could confirm a payment for them."""
    _, port = request.get_extra_info("sockname", ("", 0))
    # Another site can point its own name at this machine, so the name is checked too.
    if request.host not in (f"127.0.0.1:{port}", f"localhost:{port}"):
        raise web.HTTPForbidden(text="This page has another address.")
    is_reading = request.method in ("GET", "HEAD")
    if not is_reading and request.headers.get("Origin") != f"http://{request.host}":
        raise web.HTTPForbidden(text="Only this page's own forms are accepted.")
    return await handler(request)


@asynccontextmanager
async def serving(chat: Chat, application: Application) -> AsyncIterator[str]:
    """Serves the page on a free port of this machine, and gives its address."""
    page = Page(chat, application)
    app = web.Application(middlewares=[same_site_only], client_max_size=64 * 1024)
    app.add_routes(
        [
            web.get("/", page.whole),
            web.get("/conversation", page.conversation),
            web.post("/say", page.say),
            web.post("/start-over", page.start_over),
            web.post("/{answer:confirm|decline}", page.vote),
            web.static("/static", FILES / "static"),
        ]
    )
    runner = web.AppRunner(app)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
