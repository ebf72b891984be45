"""TFRecord files of `tf.train.Example`, built a whole column at a time and without TensorFlow."""

from functools import cache
from typing import BinaryIO, NamedTuple

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preprocessing.arrays import Array, cached_runs, encode, offsets, to_numpy

_VARINT_LIMITS = np.array([1 << 7 * size for size in range(1, 10)], np.uint64)
# Payloads below this size look their heads up in a table.
_SHORT = 2**12


def varints(values: Array) -> pa.Array:
    """Each integer in protobuf's encoding."""
    low, high = (int(values.min()), int(values.max())) if len(values) else (0, 0)
    if high - low < len(values) // 2:
        return varints(np.arange(low, high + 1)).take(values - low)
    unsigned = values.astype(np.int64, copy=False).view(np.uint64)
    if 1 << 49 <= low <= high < 1 << 56:
        return _eight_byte_varints(unsigned)
    sizes = np.searchsorted(_VARINT_LIMITS, unsigned, "right").astype(np.uint8) + 1
    width = int(sizes.max(initial=1))
    digits = np.empty((len(values), width), np.uint8)
    for place in range(width):
        digits[:, place] = (unsigned >> 7 * place).astype(np.uint8) | 0x80
    data = (
        digits.ravel()
        if (sizes == width).all()
        else digits[np.arange(width, dtype=np.uint8) < sizes[:, None]]
    )
    bounds = offsets(sizes)
    data[bounds[1:] - 1] &= 0x7F
    return _binary(bounds, data)


def _eight_byte_varints(values: Array) -> pa.Array:
    """Times in microseconds, from 1988 on. Their 56 bits are moved apart in three halvings."""
    words = np.empty(len(values), "<u8")
    for rows in cached_runs(len(values)):
        bits = values[rows]
        bits = bits & 0x000000000FFFFFFF | (bits & 0x00FFFFFFF0000000) << 4
        bits = bits & 0x00003FFF00003FFF | (bits & 0x0FFFC0000FFFC000) << 2
        bits = bits & 0x007F007F007F007F | (bits & 0x3F803F803F803F80) << 1
        words[rows] = bits | 0x0080808080808080
    return _fixed(words)


def lists(encoded: pa.Array, lengths: Array) -> pa.Array:
    """Joins runs of encoded values, without copying them."""
    bounds = np.frombuffer(encoded.buffers()[1], np.int64, len(encoded) + 1)
    return _binary(bounds[offsets(lengths)], encoded.buffers()[2])


def write_examples(file: BinaryIO, features: dict[str, pa.Array]) -> int:
    """Writes a record for each row. A feature is a column of joined varints. Returns the bytes."""
    parts = []
    for name, values in features.items():
        # Features.feature { key, value: Feature.int64_list { Int64List.value } }
        key = b"\x0a" + bytes([len(name)]) + name.encode() + b"\x12"
        parts += [_heads((b"\x0a", b"\x1a", key, b"\x0a"), _sizes(values)), values]
    examples = _join(_heads((b"\x0a",), np.sum([_sizes(part) for part in parts], axis=0)), *parts)
    codes, sizes = encode(pc.binary_length(examples))
    lengths = _fixed(to_numpy(sizes).astype("<u8"))
    framed = _join(_join(lengths, checksums(lengths)).take(codes), examples, checksums(examples))
    size = int(_sizes(framed).sum())
    file.write(memoryview(framed.buffers()[2])[:size] if size else b"")
    return size


def _heads(tags: tuple[bytes, ...], sizes: Array) -> pa.Array:
    return _short_heads(tags).take(sizes) if sizes.max(initial=0) < _SHORT else _nest(tags, sizes)


@cache
def _short_heads(tags: tuple[bytes, ...]) -> pa.Array:
    return _nest(tags, np.arange(_SHORT))


def _nest(tags: tuple[bytes, ...], sizes: Array) -> pa.Array:
    """What precedes payloads of these sizes inside nested fields, innermost tag first."""
    head = pa.repeat(_scalar(b""), len(sizes))
    for tag in tags:
        head = _join(_scalar(tag), varints(sizes + _sizes(head)), head)
    return head


def _sizes(values: pa.Array) -> Array:
    return to_numpy(pc.binary_length(values))


def checksums(records: pa.Array) -> pa.Array:
    """TFRecord's masked CRC-32C."""
    crc = np.fromiter(map(google_crc32c.value, to_numpy(records)), np.uint32, len(records))
    return _fixed(((crc >> 15 | crc << 17) + 0xA282EAD8).astype("<u4"))


def _fixed(values: Array) -> pa.Array:
    return _binary(np.arange(0, values.nbytes + 1, values.itemsize), values)


def _binary(bounds: Array, data: Array | pa.Buffer) -> pa.Array:
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, buffers)


def _scalar(value: bytes) -> pa.Scalar:
    return pa.scalar(value, pa.large_binary())


def _join(*parts: pa.Array | pa.Scalar) -> pa.Array:
    return pc.binary_join_element_wise(*parts, _scalar(b""))


class RecordFile(NamedTuple):
    path: str
    records: int
    size: int
