"""A loopback connection to a member's API server, which a test can cut or stall."""

import socket
import threading
from contextlib import suppress

from moorage.sandbox.supervisor import LOOPBACK, free_port


class Relay:
    """Passes bytes to and from `url`. The member's pods run on while it is cut."""

    def __init__(self, url):
        self._target, self.port = int(url.rpartition(":")[2]), free_port()
        self.url = f"https://{LOOPBACK}:{self.port}"
        self._sockets = []
        self.is_open = threading.Event()  # While it is not, data waits.
        self.mend()

    def mend(self):
        self.is_open.set()
        if not self._sockets:
            self._sockets.append(server := socket.create_server((LOOPBACK, self.port)))
            threading.Thread(target=self._accept, args=(server,), daemon=True).start()

    def cut(self):
        sockets, self._sockets = self._sockets, []
        for opened in sockets:
            with suppress(OSError):
                opened.shutdown(socket.SHUT_RDWR)
            opened.close()

    def _accept(self, server):
        with suppress(OSError):
            while True:
                ends = server.accept()[0], socket.create_connection((LOOPBACK, self._target))
                self._sockets += ends
                for pair in (ends, ends[::-1]):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=pair, daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                self.is_open.wait()
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        source.close()
