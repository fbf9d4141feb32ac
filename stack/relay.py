"""A TCP relay on loopback that can stop passing bytes without closing anything."""

import socket
import threading
from contextlib import suppress

from stack.ports import HOST


class Relay:
    def __init__(self, to_port: int, only_after: bytes = b"") -> None:
        """With `only_after`, it stops only the connections that have carried those bytes."""
        self._marker = only_after
        self.flowing = threading.Event()
        self.flowing.set()
        self._to_port = to_port
        self._sockets = [socket.create_server((HOST, 0))]
        self.port: int = self._sockets[0].getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self.flowing.set()
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client = self._sockets[0].accept()[0]
                try:
                    pair = client, socket.create_connection((HOST, self._to_port))
                except ConnectionError:
                    client.close()  # The server may be back for the next one.
                    continue
                self._sockets += pair
                is_marked = threading.Event()
                for ends in (pair, pair[::-1]):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    arguments = *ends, is_marked
                    threading.Thread(target=self._pass, args=arguments, daemon=True).start()

    def _pass(self, source: socket.socket, sink: socket.socket, is_marked: threading.Event) -> None:
        with suppress(OSError):
            while data := source.recv(65536):
                if is_marked.is_set() or self._marker in data:
                    is_marked.set()
                    self.flowing.wait()
                sink.sendall(data)
        self.flowing.wait()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
