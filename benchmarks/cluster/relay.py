"""A TCP relay in front of PostgreSQL, which counts round trips and stands for a bad network."""

import select
import socket
import struct
import threading
from contextlib import suppress
from typing import Literal
from urllib.parse import urlsplit


class Relay:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self._server = (parts.hostname, parts.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        netloc = f"{parts.username}@127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = parts._replace(netloc=netloc, query="sslmode=disable").geturl()
        self.requests: list[bytes] = []  # one for each round trip
        self.lose_answer_to: bytes | None = None  # the next request that holds these bytes
        self._clients: set[socket.socket] = set()
        self._is_resetting = False
        self._is_flowing = threading.Event()
        self._is_flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> "Relay":
        return self

    def __exit__(self, *_: object) -> None:
        self.cut("reset")
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def cut(self, how: Literal["reset", "black hole"]) -> None:
        """Cut the network until `restore`.

        A reset ends every connection, new ones too. In a black hole neither end hears anything,
        not even that the other has gone, and what was sent arrives once the network is back.
        """
        self._is_resetting = how == "reset"
        if not self._is_resetting:
            self._is_flowing.clear()
            return
        self._is_flowing.set()
        for client in self._clients.copy():
            with suppress(OSError):
                client.shutdown(socket.SHUT_RD)  # wakes its thread

    def restore(self) -> None:
        self._is_resetting = False
        self._is_flowing.set()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        self._clients.add(client)
        self._is_flowing.wait()
        with suppress(OSError), client, socket.create_connection(self._server) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._forward(client, server)
            if self._is_resetting:
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._clients.discard(client)

    def _forward(self, client: socket.socket, server: socket.socket) -> None:
        request = b""
        while not self._is_resetting:
            sender = select.select([client, server], [], [])[0][0]
            self._is_flowing.wait()
            if self._is_resetting or not (data := sender.recv(65536)):
                return
            if sender is client:
                request += data
            elif request:
                self.requests.append(request)
                if self.lose_answer_to and self.lose_answer_to in request:
                    self.lose_answer_to = None
                    return
                request = b""
            (server if sender is client else client).sendall(data)
