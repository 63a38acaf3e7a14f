"""Approvals inside your own application, which shows requests and passes on people's votes."""

from datetime import timedelta
from typing import Literal, TypeAlias, TypedDict, Unpack

from . import _native
from ._call import HasGate
from ._request import Request, request_of, requests_of

Verdict: TypeAlias = Literal["approve", "reject"]


class Vote(TypedDict, total=False):
    """Whose vote it is, and what goes with it. Give either `user` or `approver`."""

    user: str | None
    """The person whom the call was made for."""
    approver: str | None
    """An enrolled approver."""
    reason: str
    """A rejection hands this to the model."""
    standing: timedelta | None
    """For how long the person also approves later calls like this one, if that is offered."""


class Application:
    """What `Gate.application` gives. It sees only the requests of its key's agents.

    The key is checked at each use: one that is revoked, or an agent's, raises `PermissionError`.
    """

    def __init__(self, gate: HasGate, key: str) -> None:
        self._gate, self._key = gate, key

    def pending(
        self, user: str | None = None, *, after: str | None = None, limit: int = 100
    ) -> list[Request]:
        """The requests that wait, oldest first, from the one that follows the id `after`.

        With `user`, only those of the calls that are made for that person.
        """
        return requests_of(self._open().pending(user, after, limit).wait())

    async def apending(
        self, user: str | None = None, *, after: str | None = None, limit: int = 100
    ) -> list[Request]:
        """As `pending`, in an event loop."""
        return requests_of(await self._open().pending(user, after, limit))

    def request(self, id: str) -> Request:
        """One request, waiting or not. An unknown one or another agent's raises `LookupError`."""
        return request_of(self._open().request(id).wait())

    async def arequest(self, id: str) -> Request:
        """As `request`, in an event loop."""
        return request_of(await self._open().request(id))

    def vote(self, id: str, digest: str, verdict: Verdict, **vote: Unpack[Vote]) -> Request:
        """Records a person's vote, and gives the request as it then stands.

        `digest` is that of the request that the person was shown. The gate takes your word for who
        the person is, so the name must come from your own sign-in. A vote that cannot count raises
        `VoteError`. Sending a vote again does no harm.
        """
        return request_of(self._vote(id, digest, verdict, **vote).wait())

    async def avote(self, id: str, digest: str, verdict: Verdict, **vote: Unpack[Vote]) -> Request:
        """As `vote`, in an event loop."""
        return request_of(await self._vote(id, digest, verdict, **vote))

    def _vote(
        self,
        id: str,
        digest: str,
        verdict: Verdict,
        user: str | None = None,
        approver: str | None = None,
        reason: str = "",
        standing: timedelta | None = None,
    ) -> "_native.Task[str]":
        seconds = None if standing is None else standing.total_seconds()
        return self._open().vote(id, digest, verdict, (user, approver), reason, seconds)

    def _open(self) -> _native.Application:
        return _native.Application(self._gate._native, self._key)
