"""Renders the API page, which needs nothing from the internet."""

import secrets
from importlib.resources import files
from typing import Any

from fastapi.responses import HTMLResponse
from jinja2 import Environment


def api_page(openapi: dict[str, Any], row: dict[str, Any], prediction: dict[str, Any]) -> HTMLResponse:
    """Renders the page, under a policy that lets a browser run only its own script, and call only this server."""
    environment, nonce = Environment(autoescape=True), secrets.token_hex(16)
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False}
    template = environment.from_string((files("polytask.serving") / "page.html").read_text("utf-8"))
    own = f"'nonce-{nonce}'"
    policy = f"default-src 'none'; script-src {own}; style-src {own}; connect-src 'self'; frame-ancestors 'none'"
    page = template.render(api=openapi, row=row, prediction=prediction, nonce=nonce)
    return HTMLResponse(page, headers={"Content-Security-Policy": policy})
