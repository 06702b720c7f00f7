"""`serve`: the page, its routes and its guard, on a socket."""

import mimetypes
import os
import re
import secrets
import socket
import sys
import threading
import webbrowser
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles

from evenhand.errors import EvenhandError, StorageError
from evenhand.project.log import login
from evenhand.project.project import Project
from evenhand.web.desk import Desk
from evenhand.web.guard import Guard, is_loopback, refusal
from evenhand.web.labelling import labelling_routes
from evenhand.web.reviewing import reviewing_routes

PORT, TOKEN_VARIABLE = 8642, "EVENHAND_TOKEN"


def serve(
    path: str | os.PathLike[str],
    *,
    port: int | None = None,
    host: str = "127.0.0.1",
    overlap: float = 0.0,
    browser: bool = True,
    device: str | None = None,
) -> None:
    """Serve the labelling page until interrupted. Port 0 is any that is free.

    On an address other than loopback, or if EVENHAND_TOKEN is set, the link holds a token.
    """
    folder, token = Project(path).path, _token(host)
    if not 0 <= overlap <= 1:
        raise EvenhandError(f"--overlap is a share from 0 to 1, such as 0.1, and not {overlap}.")
    with _listening(host, port) as listener:
        name = socket.gethostname() if host in ("", "0.0.0.0", "::") else host
        link = f"http://{f'[{name}]' if ':' in name else name}:{listener.getsockname()[1]}/"
        link += f"?token={token}" if token else ""
        app = application(Desk(folder, device, overlap, None if token else login()), token)
        print(link, flush=True)
        print("Label at that address. Each answer is saved at once; Ctrl-C stops.", file=sys.stderr)
        # With no screen, `webbrowser` would start a text browser in this terminal.
        has_screen = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
        if browser and has_screen and sys.stdout.isatty():
            threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()
        settings = uvicorn.Config(
            app, log_level="error", ws="none", proxy_headers=False, timeout_graceful_shutdown=2
        )
        with suppress(KeyboardInterrupt):
            uvicorn.Server(settings).run([listener])


def application(desk: Desk, token: str | None) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with desk.opened():
            yield

    app = FastAPI(lifespan=lifespan, openapi_url=None)
    app.middleware("http")(Guard(token))
    for kind in (EvenhandError, OSError, RequestValidationError):
        app.add_exception_handler(kind, _explained)
    app.include_router(labelling_routes(desk), prefix="/api")
    app.include_router(reviewing_routes(desk), prefix="/api")
    mimetypes.add_type("text/javascript", ".js")  # Windows may have it as plain text.
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


def _explained(_: Request, error: Any) -> Response:
    """The page keeps an answer that got a 503, and sends it again."""
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return refusal(400, f"{first['loc'][-1]!a}: {first['msg']}.")
    return refusal(503 if isinstance(error, StorageError | OSError) else 400, str(error))


def _token(host: str) -> str | None:
    given = os.environ.get(TOKEN_VARIABLE)
    if given and not re.fullmatch(r"[\w-]{16,}", given, re.ASCII):
        raise EvenhandError(f"{TOKEN_VARIABLE} needs 16 or more letters, digits, - or _.")
    return given or (None if is_loopback(host) else secrets.token_urlsafe(24))


def _listening(host: str, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    if port is None:
        with suppress(EvenhandError):
            return _listening(host, PORT)
    try:
        listener = socket.create_server((host, port or 0), family=family)
    except (OSError, OverflowError) as error:
        raise EvenhandError(
            f"Cannot listen on {host} port {port or 0} ({error}). Give another --port or --host."
        ) from error
    # Connections inherit this. Without it, each response waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
