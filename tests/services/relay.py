"""A relay in front of a test's server, so that one client can lose a server that others share."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, port, own_port=0):
        self.listener = socket.create_server(("127.0.0.1", own_port))
        self.port, self.target = self.listener.getsockname()[1], ("127.0.0.1", port)
        self.ends, self.is_frozen = [self.listener], False
        threading.Thread(target=self._accept, daemon=True).start()

    def freeze(self):
        """As a machine that hangs: connections stay open, and nothing comes back."""
        self.is_frozen = True

    def close(self):
        """As a process that dies: connections end, and new ones are refused."""
        for end in self.ends:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                pair = self.listener.accept()[0], socket.create_connection(self.target)
                self.ends += pair
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if not self.is_frozen:
                    sink.sendall(data)
            if not self.is_frozen:
                sink.shutdown(socket.SHUT_WR)
