"""Connections between the ranks' hosts. Messages are JSON and raw arrays, never pickle."""

import contextlib
import hmac
import json
import socket
import struct
import time
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from mindyolo.errors import RunError

TOKEN_BYTES = 16
_HANDSHAKE = struct.Struct(f"!{TOKEN_BYTES}sI")  # the job's secret, and a rank


def send(connection: Connection, value: Any) -> None:
    arrays: list[np.ndarray] = []

    def encode_array(item: Any) -> Any:
        if not isinstance(item, np.ndarray):
            raise TypeError(f"{type(item).__name__} is neither a plain value nor an array")
        arrays.append(item)
        return {"__array__": [item.dtype.str, item.shape]}

    connection.send_bytes(json.dumps(value, default=encode_array).encode())
    for array in arrays:
        connection.send_bytes(array.tobytes())


def receive(connection: Connection) -> Any:
    def decode_array(item: dict[str, Any]) -> Any:
        if "__array__" not in item:
            return item
        dtype, shape = item["__array__"]
        return np.frombuffer(connection.recv_bytes(), dtype).reshape(shape)

    return json.loads(connection.recv_bytes(), object_hook=decode_array)


def _connection(link: socket.socket) -> Connection:
    link.setblocking(True)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Connection(link.detach())


def accept_ranks(server: socket.socket, size: int, token: bytes, timeout: float) -> list[Connection]:
    """Connections from ranks 1 and up, in order. Callers that lack the job's `token` are disconnected."""
    links: dict[int, Connection] = {}
    deadline = time.monotonic() + timeout
    while len(links) < size - 1:
        try:
            server.settimeout(max(deadline - time.monotonic(), 0.001))
            link, _ = server.accept()
        except TimeoutError:
            missing = sorted(set(range(1, size)) - set(links))
            host, port = server.getsockname()
            raise RunError(f"Ranks {missing} did not reach rank 0 at {host}:{port}. Check the firewall.") from None
        with link, contextlib.suppress(OSError, struct.error):
            link.settimeout(10)
            offered, rank = _HANDSHAKE.unpack(link.recv(_HANDSHAKE.size, socket.MSG_WAITALL))
            if hmac.compare_digest(offered, token):
                links[rank] = _connection(link)
    return [links[rank] for rank in range(1, size)]


def connect(host: str, port: int, rank: int, token: bytes, timeout: float) -> Connection:
    try:
        link = socket.create_connection((host, port), timeout)
    except OSError as error:
        raise RunError(
            f"Rank {rank} cannot reach rank 0 at {host}:{port} ({error}). Set MS_WORKER_IP on rank 0's host."
        ) from None
    link.sendall(_HANDSHAKE.pack(token, rank))
    return _connection(link)
