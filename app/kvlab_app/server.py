"""Who may reach the server, and what it says at start-up."""

import asyncio
import gc
import getpass
import ipaddress
import os
import secrets
import socket
import threading
import webbrowser
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from importlib import import_module

import streamlit as st
from starlette.requests import HTTPConnection, Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

NO_TOKEN = "This kvlab needs its access token. Open the link that it printed when it started."
OTHER_NAME = "This kvlab answers only as localhost. Behind a proxy, start it with KVLAB_TOKEN set."


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


@cache
def access_token() -> str | None:
    chosen = os.environ.get("KVLAB_TOKEN")
    return chosen or (None if is_loopback(st.get_option("server.address")) else secrets.token_urlsafe(24))


class Gate:
    """Stands before every route, downloads and the socket too. A link's token is traded for a cookie."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = None if scope["type"] == "lifespan" else _intercept(HTTPConnection(scope))
        if answer and scope["type"] == "websocket":
            await WebSocketClose(code=1008)(scope, receive, send)
        else:
            await (answer or self._app)(scope, receive, send)


def _intercept(request: HTTPConnection) -> Response | None:
    if not (token := access_token()):
        # A web site can point a name of its own at 127.0.0.1, and a browser would then let it in.
        return None if is_loopback(request.url.hostname) else PlainTextResponse(OTHER_NAME, 403)

    def right(offered: str) -> bool:
        return secrets.compare_digest(offered.encode(errors="replace"), token.encode(errors="replace"))

    cookie = f"kvlab-token-{st.get_option('server.port')}"  # browsers share cookies between ports
    if right(request.query_params.get("token", "")):
        onward = RedirectResponse(f"?{request.url.remove_query_params('token').query}")
        onward.set_cookie(cookie, token, httponly=True, samesite="lax")
        return onward
    return None if right(request.cookies.get(cookie, "")) else PlainTextResponse(NO_TOKEN, 403)


@asynccontextmanager
async def announce(app: object) -> AsyncIterator[None]:
    """In place of Streamlit's greeting, which asks a public service for this machine's address."""
    address, port = st.get_option("server.address") or "0.0.0.0", st.get_option("server.port")
    everywhere = address in ("0.0.0.0", "::")
    scheme = "https" if st.get_option("server.sslCertFile") else "http"
    path = st.get_option("server.baseUrlPath").strip("/") + (f"?token={t}" if (t := access_token()) else "")
    here = "127.0.0.1" if everywhere else f"[{address}]" if ":" in address else address
    url = f"{scheme}://{here}:{port}/{path}"
    lines = [f"kvlab is at {url}"]
    if everywhere:
        lines.append(f"and from other machines at {scheme}://{socket.gethostname()}:{port}/{path}")
    if len(ssh := os.environ.get("SSH_CONNECTION", "").split()) == 4:  # both ends' addresses and ports
        login = f"{getpass.getuser()}@{ssh[2]}" + (f" -p {ssh[3]}" if ssh[3] != "22" else "")
        lines.append(f"On your own machine, run   ssh -N -L {port}:{here}:{port} {login}")
        lines.append(f"and open {scheme}://127.0.0.1:{port}/{path}")
    elif not st.get_option("server.headless"):
        asyncio.get_running_loop().run_in_executor(None, webbrowser.open, url)
    print("", *lines, "", sep="\n  ", flush=True)
    threading.Thread(target=_warm_up, daemon=True).start()
    yield


def _warm_up() -> None:
    import_module("kvlab_app.main")
    # Reading a log makes many small objects and no cycles. Looking for cycles would double its time.
    gc.freeze()
    gc.set_threshold(100_000)


def page() -> None:
    from kvlab_app.main import main

    main()


def download(request: Request) -> Response:
    from kvlab_app.files import serve

    return serve(request)
