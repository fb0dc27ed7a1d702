"""Links an A2A agent's calls and reports to its Hopseal sidecar.

    app = hopseal_sidecar.Middleware(app)
    http = httpx.AsyncClient(transport=hopseal_sidecar.Transport())

The sidecar's loopback address comes from HOPSEAL_SIDECAR, unless one is given.
"""

import os
from collections.abc import Awaitable, Callable, Iterator, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal

import httpx

__all__ = ["Middleware", "ReportError", "Reporter", "Transport", "attached", "current"]

Kind = Literal["person", "service"]

_context: ContextVar[str | None] = ContextVar("hopseal_context", default=None)


def current() -> str | None:
    """The handle of the request being served. Keep it with work that goes through a queue."""
    return _context.get()


@contextmanager
def attached(handle: str | None) -> Iterator[None]:
    """Puts the calls and reports made inside, and in tasks started there, down to the request with this handle."""
    token = _context.set(handle)
    try:
        yield
    finally:
        _context.reset(token)


class Middleware:
    """ASGI middleware that attaches each request's handle to all that is done for it."""

    def __init__(self, app: Callable[[Any, Any, Any], Awaitable[None]]) -> None:
        self.app = app

    async def __call__(self, scope: MutableMapping[str, Any], receive: object, send: object) -> None:
        handle = dict(scope.get("headers", ())).get(b"hopseal-context")
        with attached(handle.decode("latin-1") if handle else None):
            await self.app(scope, receive, send)


class Transport(httpx.AsyncHTTPTransport):
    """Sends every request of an httpx client through the sidecar, which makes the real connection."""

    def __init__(self, sidecar: str | None = None) -> None:
        # All callees share this one origin, so a limit meant for each would stall the others.
        super().__init__(limits=httpx.Limits(max_connections=None), trust_env=False)
        self._sidecar = _address(sidecar)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        headers = request.headers.copy()
        headers.pop("hopseal-context", None)
        # httpx has already turned a user and password in the URL into a header.
        target = request.url.copy_with(username="", password="")
        headers.update({"hopseal-target": str(target), **_handle()})
        return await super().handle_async_request(
            httpx.Request(
                request.method, self._sidecar, headers=headers, stream=request.stream, extensions=request.extensions
            )
        )


class ReportError(Exception):
    """A report wasn't recorded."""


class Reporter:
    """Tells the sidecar what never crosses the wire. Each call returns once that is on disk."""

    def __init__(self, sidecar: str | None = None) -> None:
        self._http = httpx.AsyncClient(base_url=_address(sidecar), timeout=30, trust_env=False)

    async def state(self, task_id: str, state: str, message: str | None = None) -> None:
        """The task is in this state, in any of A2A's spellings. Report it before publishing it."""
        await self._send(type="state", task_id=task_id, state=state, message=message)

    async def action(self, task_id: str, name: str, content: str | None = None) -> None:
        """The agent did something for the task. Only a digest of the content is kept."""
        await self._send(type="action", task_id=task_id, name=name, content=content)

    async def approval(self, task_id: str, approver: str, scope: str, evidence: str, kind: Kind = "person") -> None:
        """The approver let the task go on within the scope. Only a digest of the evidence is kept."""
        await self._send(type="approval", task_id=task_id, approver={kind: approver}, scope=scope, evidence=evidence)

    async def principal(self, name: str, kind: Kind = "person") -> None:
        """The agent has authenticated the current request's caller. A person is stored as a pseudonym."""
        await self._send(type="principal", caller={kind: name})

    async def aclose(self) -> None:
        await self._http.aclose()

    async def _send(self, **report: object) -> None:
        try:
            response = await self._http.post("/v1/reports", json=report, headers=_handle())
        except httpx.TransportError as error:
            raise ReportError(f"the sidecar at {self._http.base_url} didn't answer") from error
        if not response.is_success:
            raise ReportError(f"the sidecar answered {response.status_code}: {response.text}")


def _handle() -> dict[str, str]:
    handle = current()
    return {"hopseal-context": handle} if handle else {}


def _address(given: str | None) -> httpx.URL:
    address = given or os.environ.get("HOPSEAL_SIDECAR")
    if not address:
        raise ValueError("set HOPSEAL_SIDECAR to the sidecar's --local address, such as 127.0.0.1:7412")
    return httpx.URL(address if "://" in address else f"http://{address}")
