"""HTTP for the viewer. It only reads, and only for a browser that has its secret address."""

from __future__ import annotations

import re
import secrets
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

from pytest_agentbench.errors import UserError
from pytest_agentbench.store.journal import JournalError
from pytest_agentbench.text import printable
from pytest_agentbench.viewer.pages import DATA, PAGES, Query, html
from pytest_agentbench.viewer.runs import NotFound, Runs

# Another site can point its own name at 127.0.0.1. Any port will do, since an SSH tunnel changes it.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Viewer(ThreadingHTTPServer):
    def __init__(self, root: Path, port: int, secret: str) -> None:
        self.runs = Runs(root)
        self.secret = secret
        """Starts each path. Every user of the machine can reach the port, and only its owner may read a run."""
        super().__init__(("127.0.0.1", port), _Handler)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/{self.secret}/"


class _Handler(BaseHTTPRequestHandler):
    server: Viewer
    timeout = 60

    def do_GET(self) -> None:
        status, kind, text = self._answer()
        body = text.encode(errors="backslashreplace")
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            for name, value in _HEADERS.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def _answer(self) -> tuple[HTTPStatus, str, str]:
        address, _, query = self.path.partition("?")
        given, slash, rest = address.removeprefix("/").partition("/")
        path = slash + rest
        is_invited = secrets.compare_digest(given.encode(), self.server.secret.encode())
        if not (is_invited and _OWN_HOST.fullmatch(self.headers.get("Host", ""))):
            return (
                HTTPStatus.FORBIDDEN,
                "text/plain",
                "Open the whole address that `agentbench view` printed.",
            )
        runs, asked = self.server.runs, Query(parse_qsl(query))
        try:
            if path in DATA:
                return HTTPStatus.OK, "application/json", DATA[path](runs, asked)
            if path not in PAGES:
                raise NotFound(f"There is no such page. Open {self.server.url}")
            found, text = html(runs, asked, PAGES[path])
            return HTTPStatus.OK if found else HTTPStatus.NOT_FOUND, "text/html", text
        except NotFound as error:
            return HTTPStatus.NOT_FOUND, "text/plain", printable(str(error))
        except (UserError, JournalError, OSError, ValueError) as error:
            return HTTPStatus.INTERNAL_SERVER_ERROR, "text/plain", printable(f"Cannot read the run: {error}")

    def log_message(self, *_: object) -> None:
        """A live page asks every second."""
