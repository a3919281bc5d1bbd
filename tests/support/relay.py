"""A TCP relay in front of an API server, which can fail as a load balancer or a NAT does."""

import socket
import threading
import time
from contextlib import suppress

from moorage.sandbox.supervisor import LOOPBACK


class Relay:
    """Forwards the connections that reach `port` to another port on loopback."""

    def __init__(self, target_port):
        self.refusals_left = 0  # This many new connections are closed at once.
        self._target = LOOPBACK, target_port
        self._listener = socket.create_server((LOOPBACK, 0))
        self.port = self._listener.getsockname()[1]
        self._connections = set()
        self._partitioned_until = 0.0
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _shut_down(self._listener)
        self._listener.close()
        self.cut()

    def silence(self, *, unused_for=0):
        """Drop all traffic, for good, on the connections with no request in so many seconds."""
        for connection in self._connections.copy():
            connection.is_silent |= time.monotonic() - connection.last_request >= unused_for

    def partition(self, seconds):
        """Silence every connection, and those that are opened within `seconds`."""
        self._partitioned_until = time.monotonic() + seconds
        self.silence()

    def cut(self):
        for connection in self._connections.copy():
            _shut_down(connection.client)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self.refusals_left:
                    self.refusals_left -= 1
                    client.close()
                else:
                    threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with client, suppress(OSError), socket.create_connection(self._target) as server:
            connection = _Connection(client, server, time.monotonic() < self._partitioned_until)
            self._connections.add(connection)
            connection.run()
            self._connections.remove(connection)


class ClusterRelay(Relay):
    """Relays to a cluster. `kubeconfig` is the given one or the scheduler's, through the relay."""

    def __init__(self, cluster, kubeconfig=None):
        super().__init__(int(cluster.url.rpartition(":")[2]))
        text = (kubeconfig or cluster.scheduler_kubeconfig).read_text()
        text = text.replace(cluster.url, f"https://{LOOPBACK}:{self.port}")
        self.kubeconfig = cluster.supervisor.write(f"relay-{self.port}.kubeconfig", text.encode())


class _Connection:
    def __init__(self, client, server, is_silent):
        self.is_silent = is_silent
        self.last_request = time.monotonic()
        self.client, self._server = client, server
        for side in (client, server):
            side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def run(self):
        """Copy in both directions until the client closes."""
        replies = threading.Thread(target=self._copy_replies, daemon=True)
        replies.start()
        with suppress(OSError):
            while data := self.client.recv(65536):
                self.last_request = time.monotonic()
                if not self.is_silent:
                    self._server.sendall(data)
        _shut_down(self._server)
        replies.join()

    def _copy_replies(self):
        with suppress(OSError):
            while data := self._server.recv(65536):
                if not self.is_silent:
                    self.client.sendall(data)
        if not self.is_silent:  # On a dead connection, not even the end arrives.
            _shut_down(self.client)


def _shut_down(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
