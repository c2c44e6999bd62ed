"""Listening sockets, and a small HTTP server on one."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rackslice import InvalidValueError


def listen(address: tuple[str, int]) -> socket.socket:
    """With no host, on every address, IPv4 and IPv6."""
    is_dual = not address[0] and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if is_dual or ":" in address[0] else socket.AF_INET
    try:
        return socket.create_server(address, family=family, dualstack_ipv6=is_dual, backlog=1024)
    except OSError as error:
        raise InvalidValueError(f"cannot listen on {address[0]}:{address[1]}: {error}") from error


class Handler(BaseHTTPRequestHandler):
    timeout = 10
    disable_nagle_algorithm = True
    wbufsize = -1

    def reply(self, status: int, body: bytes, content_type: str = "text/plain") -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *arguments: object) -> None:
        """Probes would drown the log."""


class _Server(ThreadingHTTPServer):
    block_on_close = False

    def handle_error(self, request: object, client_address: object) -> None:
        """A caller that hangs up, or fails its handshake, is not the log's concern."""


@contextmanager
def served(address: tuple[str, int], handler: type[Handler]) -> Iterator[int]:
    """Gives the port."""
    with _Server(address, handler, bind_and_activate=False) as server:
        server.socket.close()
        server.socket = listen(address)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.socket.getsockname()[1]
        finally:
            server.shutdown()
