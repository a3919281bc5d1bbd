"""A TCP proxy on loopback whose connections can die without a word, as behind a NAT."""

import socket
import threading
import time
from contextlib import suppress

from moorage.sandbox.supervisor import LOOPBACK


class Proxy:
    """Forwards to another port on loopback. Its threads end with the process."""

    def __init__(self, target_port: int) -> None:
        self._target = LOOPBACK, target_port
        self._listener = socket.create_server((LOOPBACK, 0))
        self.port: int = self._listener.getsockname()[1]
        self._connections: set[_Connection] = set()
        self._partitioned_until = 0.0
        threading.Thread(target=self._accept, daemon=True).start()

    def silence(self, *, unused_for: float = 0) -> None:
        """Drop all traffic, for good, on the connections with no request in so many seconds."""
        for connection in self._connections.copy():
            connection.is_silent |= time.monotonic() - connection.last_request >= unused_for

    def partition(self, seconds: float) -> None:
        """Silence every connection, and those that are opened within `seconds`."""
        self._partitioned_until = time.monotonic() + seconds
        self.silence()

    def _accept(self) -> None:
        while True:
            client, _ = self._listener.accept()
            threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, suppress(OSError), socket.create_connection(self._target) as server:
            connection = _Connection(client, server, time.monotonic() < self._partitioned_until)
            self._connections.add(connection)
            connection.run()
            self._connections.remove(connection)


class _Connection:
    def __init__(self, client: socket.socket, server: socket.socket, is_silent: bool) -> None:
        self.is_silent = is_silent
        self.last_request = time.monotonic()
        self._client, self._server = client, server
        for side in (client, server):
            side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def run(self) -> None:
        """Copy in both directions until the client closes."""
        replies = threading.Thread(target=self._copy_replies, daemon=True)
        replies.start()
        with suppress(OSError):
            while data := self._client.recv(65536):
                self.last_request = time.monotonic()
                if not self.is_silent:
                    self._server.sendall(data)
        with suppress(OSError):
            self._server.shutdown(socket.SHUT_RDWR)
        replies.join()

    def _copy_replies(self) -> None:
        with suppress(OSError):
            while data := self._server.recv(65536):
                if not self.is_silent:
                    self._client.sendall(data)
        if not self.is_silent:  # On a dead connection, not even the end arrives.
            with suppress(OSError):
                self._client.shutdown(socket.SHUT_RDWR)
