"""A scripted model server that does next to nothing, so that the time between requests is the agent's.

Replies are built beforehand. Requests are never parsed, and all but the first and the last are discarded
inside the kernel, so the server's work does not grow with the history.
"""

import re
import selectors
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

__all__ = ["Server"]

MODEL_REQUEST = re.compile(rb"POST \S*/(chat/completions|responses) ")
CONTENT_LENGTH = re.compile(rb"(?i)\r\ncontent-length: *(\d+)")
NOT_FOUND = b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n"


class Server:
    """Answers each model request, after `pause` seconds, with the next of `replies`: whole HTTP responses."""

    def __init__(
        self, replies: Sequence[bytes], before_last_reply: Callable[[], None], pause: float = 0
    ) -> None:
        self.arrived: list[float] = []  # When each request's last byte came, by time.perf_counter.
        self.answered: list[float] = []  # When each reply's first byte was about to go.
        self.first_body = self.last_body = b""
        self.unexpected = 0  # Model requests beyond the script.
        self._replies, self._before_last_reply = replies, before_last_reply
        self._pause = pause
        self._sink = bytearray(1 << 20)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._stop, self._stopped = socket.socketpair()
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}/v1"
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stop.close()
        self._thread.join()

    def _serve(self) -> None:
        with selectors.DefaultSelector() as selector:
            for own in (self._listener, self._stopped):
                selector.register(own, selectors.EVENT_READ, own)
            while (ready := selector.select()[0][0].data) is not self._stopped:
                if ready is self._listener:
                    client = ready.accept()[0]
                    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    selector.register(client, selectors.EVENT_READ, client)
                    continue
                with suppress(ConnectionError):
                    self._answer(ready)
                    continue
                selector.unregister(ready)
                ready.close()
            for key in selector.get_map().values():
                key.data.close()

    def _answer(self, client: socket.socket) -> None:
        received = b""
        while b"\r\n\r\n" not in received:
            received += receive(client, 4096)
        head, _, start = received.partition(b"\r\n\r\n")
        length = CONTENT_LENGTH.search(head)
        is_first, is_last = not self.arrived, len(self.arrived) == len(self._replies) - 1
        rest = self._read(client, int(length[1]) - len(start) if length else 0, keep=is_first or is_last)
        now = time.perf_counter()
        is_for_model = bool(MODEL_REQUEST.match(head))
        if not is_for_model or len(self.arrived) == len(self._replies):
            self.unexpected += is_for_model
            client.sendall(NOT_FOUND)
            return
        if is_first:
            self.first_body = start + rest
        if is_last:
            self.last_body = start + rest
            self._before_last_reply()
        if self._pause:
            time.sleep(self._pause)
        self.arrived.append(now)
        self.answered.append(time.perf_counter())
        client.sendall(self._replies[len(self.arrived) - 1])

    def _read(self, client: socket.socket, size: int, keep: bool) -> bytes:
        pieces = []
        while size > 0:
            if keep:
                pieces.append(receive(client, size))
                size -= len(pieces[-1])
            elif dropped := client.recv_into(self._sink, min(size, len(self._sink)), socket.MSG_TRUNC):
                size -= dropped  # With MSG_TRUNC, Linux drops TCP data without copying it.
            else:
                raise ConnectionResetError
        return b"".join(pieces)


def receive(client: socket.socket, size: int) -> bytes:
    if not (data := client.recv(size)):
        raise ConnectionResetError
    return data
