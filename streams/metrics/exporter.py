"""`/metrics` for a command that has no other route. The light install has no aiohttp, so this uses Python's server."""

from __future__ import annotations

import logging
import socket
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.registry import Collector

from streams.http.access import MetricsAccess, cannot_listen, is_local_or_ip, is_token, url_of
from streams.metrics.table import exposition

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 32


@contextmanager
def exporting(access: MetricsAccess, collector: Collector) -> Iterator[str]:
    """Answer scrapes during the block. Yields the URL, whose port is the real one where 0 was asked for."""
    try:
        server = _Server(access, collector)
    except OSError as error:
        raise cannot_listen(access.listen, error, "--metrics-listen") from None
    with server:
        threading.Thread(target=server.serve_forever, name="metrics", daemon=True).start()
        url = url_of(access.listen[0], server.socket.getsockname()[1])
        log.info("Listening on %s", url, extra={"url": url})
        try:
            yield url
        finally:
            server.shutdown()


class _Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = socket.SOMAXCONN

    def __init__(self, access: MetricsAccess, collector: Collector) -> None:
        self.access, self.collector = access, collector
        self._latest: deque[socket.socket] = deque()
        self.address_family = socket.AF_INET6 if ":" in access.listen[0] else socket.AF_INET
        super().__init__(access.listen, _Handler)

    def process_request(self, request: Any, client_address: Any) -> None:
        """The oldest connection makes way, so idle ones can neither use up descriptors nor lock Prometheus out."""
        self._latest.append(request)
        if len(self._latest) > MAX_CONNECTIONS:
            with suppress(OSError):  # as a rule it has long been closed
                self._latest.popleft().shutdown(socket.SHUT_RDWR)
        super().process_request(request, client_address)

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.exception("A request for metrics failed.")


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 20

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        access = self.server.access
        if self.path.partition("?")[0] != "/metrics":
            self._reply(404, b"the only route is /metrics\n")
        elif access.read_token and not is_token(self.headers["Authorization"] or "", access.read_token):
            self._reply(401, b"this needs the read token, in the header `Authorization: Bearer TOKEN`\n")
        elif not (access.read_token or access.allow_anonymous or is_local_or_ip(self.headers["Host"] or "localhost")):
            self._reply(403, b"with no token, this service answers only as localhost or by IP address\n")
        else:
            self._reply(200, exposition(self.server.collector))

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged."""

    def _reply(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
        self.send_header("Content-Length", str(len(body)))
        if status == 401:
            self.send_header("WWW-Authenticate", 'Bearer realm="erelong"')
        self.end_headers()
        self.wfile.write(body)
