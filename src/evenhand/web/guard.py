"""Who may reach the page: this machine's own browser or, on any other address, a token's holder."""

import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from ipaddress import ip_address

from fastapi import Request, Response
from fastapi.responses import JSONResponse, RedirectResponse

MAX_REQUEST_BYTES = 1_000_000
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


def refusal(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status)


@dataclass(frozen=True)
class Guard:
    """With a token, any name for the host will do: a stranger's name would not bring the cookie."""

    token: str | None

    async def __call__(
        self, request: Request, proceed: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        response = self._stopped(request) or await proceed(request)
        response.headers.update(HEADERS)
        response.headers.setdefault("Cache-Control", "no-cache")
        return response

    def _stopped(self, request: Request) -> Response | None:
        headers, host = request.headers, request.headers.get("host", "")
        name = host.rpartition("]")[0][1:] if host.startswith("[") else host.partition(":")[0]
        if not (self.token or is_loopback(name.lower())):
            return refusal(403, "This page answers only to localhost. To share it, use --host.")
        # A link on another site may open the page, and do nothing more.
        opening = request.method == "GET" and request.scope["path"] == "/"
        foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site") and not opening
        if foreign or headers.get("origin", f"//{host}").partition("//")[2] != host:
            return refusal(403, "Requests from other sites are refused.")
        if self.token and (stopped := self._unless_admitted(request, self.token, opening)):
            return stopped
        if (
            "transfer-encoding" in headers
            or int(headers.get("content-length", 0)) > MAX_REQUEST_BYTES
        ):
            return refusal(413, f"A request needs a length, of up to {MAX_REQUEST_BYTES:,} bytes.")
        return None

    @staticmethod
    def _unless_admitted(request: Request, token: str, opening: bool) -> Response | None:
        def right(given: str) -> bool:
            return secrets.compare_digest(given.encode(), token.encode())

        # Ports share their cookies, so each has its own.
        cookie = f"evenhand-{request.scope['server'][1]}"
        if opening and right(request.query_params.get("token", "")):
            response = RedirectResponse("/", 303)  # So that the address bar keeps no token.
            response.set_cookie(cookie, token, httponly=True, samesite="lax")
            return response
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if right(request.cookies.get(cookie, "")) or right(bearer):
            return None
        return refusal(401, "Open the whole link that `evenhand serve` printed, with its token.")
