"""Messages between a sandbox and its owner: pickles of built-in types only.

The two sides may have different versions of Python and NumPy, so arrays travel as plain bytes.
"""

from __future__ import annotations

import functools
import pickle
import socket
import struct
from typing import Any

import numpy as np

HEADER = struct.Struct("<Q")
EACH = "*"
"""In the place of a method: the arguments are calls, and the result has a reply to each."""

Packed = tuple[str, tuple[int, ...], bytes]


def framed(message: Any) -> bytes:
    payload = pickle.dumps(message, protocol=4)
    return HEADER.pack(len(payload)) + payload


def receive(channel: socket.socket) -> Any:
    """The next message. Raises EOFError if the other side is gone."""
    (size,) = HEADER.unpack(_exactly(channel, HEADER.size))
    return pickle.loads(_exactly(channel, size))


def _exactly(channel: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        count = channel.recv_into(rest)
        if not count:
            raise EOFError
        rest = rest[count:]
    return data


_NAMES: dict[np.dtype, str] = {}  # `dtype.name` is computed anew on each use, and slowly.


def packed(array: np.ndarray) -> Packed:
    if array.dtype not in _NAMES:
        _NAMES[array.dtype] = array.dtype.name
    return _NAMES[array.dtype], array.shape, array.tobytes()


def unpacked(item: Packed) -> np.ndarray:
    name, shape, content = item
    return np.frombuffer(content, _dtype(name)).reshape(shape).copy()


@functools.cache
def _dtype(name: str) -> np.dtype:
    try:
        return np.dtype(name)
    except TypeError:
        try:
            import ml_dtypes
        except ImportError:
            raise NotImplementedError(f"{name} needs the ml_dtypes package") from None
        return np.dtype(getattr(ml_dtypes, name))
