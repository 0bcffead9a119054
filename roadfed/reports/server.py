"""The server of `roadfed watch`. It has two answers, the page and its view, and serves no file."""

import hashlib
import re
import sys
import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from learning.errors import InputError
from roadfed.reports.page import View
from roadfed.reports.watching import Watcher

LOOPBACK = "127.0.0.1"
# Any other name may be a web site's, pointed here to read the page. Any port will do, for ssh's tunnels.
OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?", re.IGNORECASE)
SHARE = 0.1
"""Of a core, the most that reading the folder may take: the run is usually on the same machine."""


class WatchServer(ThreadingHTTPServer):
    def __init__(self, folder: Path, port: int = 0) -> None:
        self._watcher, self._lock, self._due = Watcher(folder), threading.Lock(), 0.0
        try:
            super().__init__((LOOPBACK, port), _Handler)
        except OSError as error:
            raise InputError(
                f"Cannot listen on port {port}: {error.strerror}. Try another --port."
            ) from error

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.server_port}/"

    def latest(self) -> tuple[View, bytes]:
        """The view, and its JSON. The folder is read only while somebody is looking."""
        with self._lock:
            if time.monotonic() >= self._due:
                began, view = time.thread_time(), self._watcher.view()
                self._latest = view, view.json().encode()
                self._due = time.monotonic() + (time.thread_time() - began) * (1 / SHARE - 1)
            return self._latest

    def handle_error(self, request: Any, client_address: Any) -> None:
        # A browser hangs up whenever its reader closes the tab.
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: WatchServer
    timeout = 30

    def do_GET(self) -> None:
        hosts, path = self.headers.get_all("Host", []), self.path.partition("?")[0]
        if len(hosts) != 1 or not OWN_HOST.fullmatch(hosts[0]):
            self.send_error(HTTPStatus.FORBIDDEN, explain=f"Open {self.server.url}")
        elif path == "/":
            self._send(self.server.latest()[0].html(live=True).encode(), "text/html; charset=utf-8")
        elif path == "/view.json":
            self._send(self.server.latest()[1], "application/json")
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def _send(self, body: bytes, kind: str) -> None:
        tag = f'"{hashlib.sha256(body).hexdigest()}"'
        is_known = self.headers.get("If-None-Match") == tag
        self.send_response(HTTPStatus.NOT_MODIFIED if is_known else HTTPStatus.OK)
        headers = {
            "ETag": tag,
            "Cache-Control": "no-store",
            "X-Content-Type-Options": "nosniff",
            "X-Frame-Options": "DENY",
            "Cross-Origin-Resource-Policy": "same-origin",
        }
        if not is_known:
            headers |= {"Content-Type": kind, "Content-Length": str(len(body))}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if is_known else body)

    def log_message(self, format: str, *args: Any) -> None:
        """A request a second would bury the address in the terminal."""
