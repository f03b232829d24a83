"""A proxy that holds each request to S3 for a while, as distance does. The kernel moves the bodies."""

import contextlib
import os
import re
import socket
import threading
import time

REQUESTS: list[tuple[float, bytes]] = []
"""When each request arrived, and its head."""
ANSWERS: list[int] = []
"""The bytes of each piece of an answer."""


def answered_bytes() -> int:
    return sum(ANSWERS)


def splice(source: socket.socket, sink: socket.socket, length: int, tally: list[int]) -> None:
    reading, writing = os.pipe()
    try:
        while length > 0 and (moved := os.splice(source.fileno(), writing, min(length, 1 << 16))):
            length -= moved
            tally.append(moved)
            while moved > 0:
                moved -= os.splice(reading, sink.fileno(), moved)
    finally:
        os.close(reading)
        os.close(writing)


def read_head(client: socket.socket) -> bytes:
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        ahead = client.recv(1 << 16, socket.MSG_PEEK)
        if not ahead:
            raise ConnectionError
        end = (head + ahead).find(b"\r\n\r\n")
        head += client.recv(len(ahead) if end < 0 else end + 4 - len(head))
    return head


def answer(server: socket.socket, client: socket.socket) -> None:
    with contextlib.suppress(OSError):
        splice(server, client, 1 << 62, ANSWERS)
        client.shutdown(socket.SHUT_RDWR)


def serve(client: socket.socket, upstream: tuple[str, int], seconds: float) -> None:
    with client, socket.create_connection(upstream) as server, contextlib.suppress(OSError):
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=answer, args=(server, client), daemon=True).start()
        try:
            while head := read_head(client):
                REQUESTS.append((time.time(), head))
                time.sleep(seconds)
                server.sendall(head)
                length = re.search(rb"(?i)\ncontent-length: (\d+)", head)
                splice(client, server, int(length[1]) if length else 0, [])
        finally:
            server.shutdown(socket.SHUT_RDWR)


def start(upstream: tuple[str, int], seconds: float) -> str:
    """Returns the proxy's URL. It ends with this program."""
    listener = socket.create_server(("127.0.0.1", 0), backlog=256)

    def accept() -> None:
        while True:
            threading.Thread(target=serve, args=(listener.accept()[0], upstream, seconds), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return f"http://127.0.0.1:{listener.getsockname()[1]}"
