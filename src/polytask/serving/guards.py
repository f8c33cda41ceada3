"""Decides which requests are answered. Any web page can make its visitor's browser call a server on localhost."""

import secrets
import socket
from collections.abc import Callable, Sequence
from ipaddress import ip_address
from typing import Annotated, Any
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send


class KnownHosts:
    """Refuses a `Host` that may be a stranger's domain, which its owner has pointed at this machine (DNS rebinding).

    Where other machines may connect, programs may call it by any name. Only browsers, which send `Origin`, are checked.
    """

    def __init__(self, app: ASGIApp, hosts: Sequence[str], is_local: bool) -> None:
        self.app, self.is_local = app, is_local
        self.names = {_name_in(host) for host in ("localhost", socket.gethostname(), *hosts)} - {""}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(raw=scope.get("headers", []))
        is_checked = "host" in headers and (self.is_local or "origin" in headers)
        if is_checked and not self._is_known(name := _name_in(headers["host"])):
            detail = f"This server is not called {name[:100]!r}. If it is, start it with --allow-host and that name."
            await JSONResponse({"detail": detail}, 400)(scope, receive, send)
        else:
            await self.app(scope, receive, send)

    def _is_known(self, name: str) -> bool:
        return name in self.names or name.endswith(".localhost") or _is_address(name)


def _name_in(host: str) -> str:
    """Returns the host's name in lower case, without the port."""
    try:
        return (urlsplit(f"//{host}").hostname or "").removesuffix(".")
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ip_address(name)
    except ValueError:
        return False
    return True


def is_loopback(host: str) -> bool:
    return ip_address(host).is_loopback if _is_address(host) else host.lower() == "localhost"


def require_json(headers: Headers) -> None:
    """Refuses forms, plain text and untyped bodies, which a page may send to another site without asking first.

    A program may leave the type out: unlike a browser, it sends no `Origin`.
    """
    kind = headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind != "application/json" and (kind or "origin" in headers):
        raise HTTPException(415, "Send the header `Content-Type: application/json`. With curl, use --json for -d.")


def token_guard(token: str) -> Callable[..., Any]:
    async def check(
        given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
    ) -> None:
        if not given or not secrets.compare_digest(given.credentials.encode(), token.encode()):
            raise HTTPException(401, "Send the header `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": "Bearer"})

    return check
