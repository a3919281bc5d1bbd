"""A TCP relay in front of an API server, which can fail as a load balancer does."""

import json
import socket
import threading
from contextlib import suppress

from moorage.sandbox.supervisor import LOOPBACK


class Relay:
    """Forwards connections to the cluster. `kubeconfig` is the scheduler's, through the relay."""

    def __init__(self, cluster):
        self._target = LOOPBACK, int(cluster.url.rpartition(":")[2])
        self._listener = socket.create_server((LOOPBACK, 0))
        self._sockets, self._silenced = [], set()
        self.refusals_left = 0  # This many new connections are closed at once.
        config = json.loads(cluster.scheduler_kubeconfig.read_text())
        port = self._listener.getsockname()[1]
        config["clusters"][0]["cluster"]["server"] = f"https://{LOOPBACK}:{port}"
        self.kubeconfig = cluster.supervisor.write("relay.kubeconfig", json.dumps(config).encode())

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._sockets.append(self._listener)
        self.cut()
        for end in self._sockets:
            end.close()

    def silence(self):
        """Swallow all that is sent on the present connections. New ones work."""
        self._silenced.update(self._sockets)

    def cut(self):
        for end in self._sockets:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                if self.refusals_left:
                    self.refusals_left -= 1
                    near.close()
                    continue
                far = socket.create_connection(self._target)
                self._sockets += near, far
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._forward, args=ends, daemon=True).start()

    def _forward(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if source not in self._silenced:
                    sink.sendall(data)
            if source not in self._silenced:
                sink.shutdown(socket.SHUT_RDWR)
