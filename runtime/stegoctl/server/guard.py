"""What a request must pass before any of its body is read."""

import hmac
import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stegoctl.errors import InputError

LOOPBACK = ("localhost", "127.0.0.1", "::1")
OPEN_PATHS = ("", "/", "/page.js", "/health", "/docs", "/openapi.json")  # They hold nothing of any user's.


@dataclass(frozen=True)
class Limits:
    upload_bytes: int = 256 << 20
    queue: int = 32  # Uploads under way; and, apart from those, attacks that wait or run.
    seconds: float = 3 * 3600  # Of decoded audio, since a small file can hold days of silence.

    def __post_init__(self) -> None:
        if min(self.upload_bytes, self.queue, self.seconds) <= 0:
            raise InputError("the limits on uploads and the queue must be above 0")


def is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


class Guard:
    def __init__(self, app: ASGIApp, token: str | None, hosts: Sequence[str], limits: Limits) -> None:
        self.app, self.token, self.limits = app, token, limits
        self.hosts = {host.lower() for host in hosts}
        self.uploading = 0

    def _known(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        # Another site can only be rebound to us under a name, and behind a token any of our addresses will do.
        return name in self.hosts or (bool(self.token) and is_address(name))

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers, reading = Headers(scope=scope), scope["method"] in ("GET", "HEAD")
        host = headers.get("host", "").lower()
        if not self._known(host):
            return 403, "this server does not answer to that host name"
        if headers.get("origin", f"//{host}").lower().partition("//")[2] != host:
            return 403, "requests from other origins are refused"
        is_open = reading and scope["path"].removeprefix(scope.get("root_path", "")) in OPEN_PATHS
        if headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not is_open:
            return 403, "requests from other origins are refused"
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if (
            self.token
            and not is_open
            and not (scheme.lower() == "bearer" and hmac.compare_digest(given.encode("latin-1"), self.token.encode()))
        ):
            return 401, "send the token as 'Authorization: Bearer TOKEN'"
        if (length := headers.get("content-length", "0")).isdecimal() and int(length) > self.limits.upload_bytes:
            return 413, self._too_large()
        if scope["method"] == "POST" and self.uploading >= self.limits.queue:
            return 429, "the queue is full; try again shortly"
        return None

    def _too_large(self) -> str:
        return f"the upload is larger than the limit of {self.limits.upload_bytes / 2**20:g} MiB"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        received = 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > self.limits.upload_bytes:
                raise HTTPException(413, self._too_large())
            return message

        async def private(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update({"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"})
            await send(message)

        if refusal := self._refusal(scope):
            extra = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(refusal[0])
            return await JSONResponse({"error": refusal[1]}, refusal[0], extra)(scope, receive, private)
        self.uploading += scope["method"] == "POST"
        try:
            return await self.app(scope, counted, private)
        finally:
            self.uploading -= scope["method"] == "POST"
