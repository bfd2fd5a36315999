"""HTTP for the viewer. It only reads, and only for a browser that asked for this machine by name."""

from __future__ import annotations

import re
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

from pytest_agentbench.errors import UserError
from pytest_agentbench.store.journal import JournalError
from pytest_agentbench.text import printable
from pytest_agentbench.viewer.pages import PAGES, Query
from pytest_agentbench.viewer.runs import NotFound, Runs

# Another site can point its own name at 127.0.0.1. Any port will do, since an SSH tunnel changes it.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Viewer(ThreadingHTTPServer):
    def __init__(self, root: Path, port: int) -> None:
        self.runs = Runs(root)
        super().__init__(("127.0.0.1", port), _Handler)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/"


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
        if not _OWN_HOST.fullmatch(self.headers.get("Host", "")):
            return HTTPStatus.FORBIDDEN, "text/plain", f"Open {self.server.url} instead."
        path, _, query = self.path.partition("?")
        try:
            if path not in PAGES:
                raise NotFound(f"There is no such page. Open {self.server.url}")
            page, kind = PAGES[path]
            return HTTPStatus.OK, kind, page(self.server.runs, Query(parse_qsl(query)))
        except NotFound as error:
            return HTTPStatus.NOT_FOUND, "text/plain", printable(str(error))
        except (UserError, JournalError, OSError, ValueError) as error:
            return HTTPStatus.INTERNAL_SERVER_ERROR, "text/plain", printable(f"Cannot read the run: {error}")

    def log_message(self, *_: object) -> None:
        """A live page asks every second."""
