"""Decompresses a batch of records a piece at a time, since it may grow many thousandfold."""

import gzip
import io
from collections.abc import Callable

import lz4.frame
import zstandard
from kafka import codec

_GZIP, _SNAPPY, _LZ4, _ZSTD = 1, 2, 3, 4


def reader(compression: int, packed: bytes) -> Callable[[int], bytes]:
    """Returns a function that gives so many more bytes, and fewer only at the end."""
    file = io.BytesIO(packed)
    if compression == _GZIP:
        return gzip.GzipFile(fileobj=file).read
    if compression == _SNAPPY:  # Its format cannot grow more than 22-fold.
        return io.BytesIO(codec.snappy_decode(packed)).read
    if compression == _LZ4:
        read: Callable[[int], bytes] = lz4.frame.LZ4FrameFile(file).read
        return read
    if compression == _ZSTD:
        return zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True).read
    return file.read
