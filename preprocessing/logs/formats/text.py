"""Text files: decompressing, decoding, and cutting into blocks of whole records."""

import codecs
import lzma
import re
import uuid
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from preprocessing import storage
from preprocessing.errors import InputError
from preprocessing.logs.formats.base import FileBlock
from preprocessing.logs.formats.damage import open_for_decoding
from preprocessing.logs.formats.json_keys import KeyPath

MAX_LINE_BYTES = 2**20
_LEAST_BUFFER_BYTES = 2**16
_CODECS = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)|(?P<zstd>\x28\xb5\x2f)|(?P<bz2>BZh\d(?:1AY|\x17rE))|(?P<xz>\xfd7zXZ)"
)
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",  # It starts as UTF-16's does.
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class Spelling(NamedTuple):
    """What the settings and the plan say about the files."""

    encoding: str
    delimiter: str | None
    known_names: frozenset[str]
    by_position: bool
    quoted_line_breaks: bool | None
    # The keys seen anywhere in a JSON log. A file's first lines may lack some of them.
    json_keys: tuple[KeyPath, ...] = ()
    # What the user calls each file that is a copy, such as of a sheet of a workbook.
    origins: Mapping[str, str] = {}


def marked_encoding(path: str) -> str | None:
    """The encoding that a file's byte-order mark names."""
    start = read_start(path, "utf-8", 4)
    return next((name for mark, name in _MARKS.items() if start.startswith(mark)), None)


def read_start(path: str, encoding: str, size: int) -> bytes:
    """The first bytes of a file's content."""
    with closing(_chunks(path, encoding, size)) as chunks:
        return next(chunks, b"")


def read_head(path: str, encoding: str) -> str:
    """The whole lines among a file's first bytes."""
    data = read_start(path, encoding, MAX_LINE_BYTES + 1)
    head = _decode(data, path, 1)
    if "\0" in head[:4]:
        raise _encoding_error(path, "utf-8", 1)
    if len(data) <= MAX_LINE_BYTES:
        return head
    if end := max(head.rfind("\n"), head.rfind("\r")) + 1:
        return head[:end]
    raise _long_line_error(path, 1)


def count_lines(data: bytes, size: int = -1) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8, size) == ord("\n")))


class TextFile:
    """The part of a format that deals in lines."""

    def __init__(self, path: str, spelling: Spelling, head: str) -> None:
        self.path, self.encoding = path, spelling.encoding
        self.newline = b"\r" if "\r" in head and "\n" not in head else b"\n"
        self.first_byte = len(codecs.BOM_UTF8) * head.startswith("\ufeff")
        self.first_line = 1

    def whole_records(self, data: bytes, line: int, last: bool) -> tuple[int, list[int]]:
        """Where the last whole record ends, and the lines before that which have stray quotes."""
        return (len(data) if last else data.rfind(b"\n") + 1), []

    def blocks(self, scratch: str, block_bytes: int) -> Iterator[FileBlock]:
        in_place = self.encoding == "utf-8" and not compression(self.path)
        start, line, rest = self.first_byte, self.first_line, b""
        for chunk, last in _with_last(_chunks(self.path, self.encoding, block_bytes, start)):
            data = rest + chunk
            data = data if self.newline == b"\n" else data.replace(self.newline, b"\n")
            self._check_lengths(data, line)
            size, stray_quotes = self.whole_records(data, line, last)
            if size and in_place:
                yield FileBlock(self.path, start, size, line, stray_quotes)
            elif size:
                copy = storage.join(scratch, uuid.uuid4().hex)
                storage.write(copy, memoryview(data)[:size])
                yield FileBlock(copy, 0, size, line, stray_quotes)
            start, line, rest = start + size, line + count_lines(data, size), data[size:]

    def load(self, block: FileBlock) -> bytes:
        """A block as valid UTF-8 in which every line ends with a line feed alone."""
        with open_for_decoding(block.path) as file:
            file.seek(block.start)
            data = file.read(block.size)
        if len(data) < block.size:
            raise InputError(f"{self.path} changed while it was being read. Run again.")
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(self.newline, b"\n").replace(b"\r", b" ")
        if not data.isascii():
            # Files that were joined with `cat` have a byte-order mark at each joint.
            data = _decode(data, self.path, block.first_line).replace("\ufeff", "").encode()
        return data if data.endswith(b"\n") else data + b"\n"

    def _check_lengths(self, data: bytes, line: int) -> None:
        start = 0
        while len(data) - start > MAX_LINE_BYTES:
            end = data.rfind(b"\n", start, start + MAX_LINE_BYTES + 1)
            if end < 0:
                raise _long_line_error(self.path, line + data.count(b"\n", 0, start))
            start = end + 1


def compression(path: str) -> str | None:
    found = _CODECS.match(storage.read(path, size=8))
    return found.lastgroup if found else None


def _chunks(path: str, encoding: str, size: int, skip: int = 0) -> Generator[bytes, None, None]:
    """The file's content as UTF-8."""
    codec = compression(path)
    with open_for_decoding(path) as file:
        stream: Any = file
        if codec or encoding != "utf-8":  # Decoders read in pieces too small to ask a store for.
            stream = pa.input_stream(file, buffer_size=max(size, _LEAST_BUFFER_BYTES))
        if codec:
            stream = lzma.open(stream) if codec == "xz" else pa.CompressedInputStream(stream, codec)  # noqa: SIM115
        if encoding != "utf-8":
            stream = pa.transcoding_input_stream(pa.input_stream(stream), encoding, "utf-8")
        try:
            stream.read(skip)
            yield from iter(lambda: stream.read(size), b"")
        except UnicodeError:
            raise _encoding_error(path, encoding, None) from None


def _with_last(chunks: Iterator[bytes]) -> Iterator[tuple[bytes, bool]]:
    chunk = next(chunks, b"")
    for following in chunks:
        yield chunk, False
        chunk = following
    yield chunk, True


def _decode(data: bytes, path: str, line: int) -> str:
    try:
        return codecs.utf_8_decode(data, "strict", False)[0]
    except UnicodeDecodeError as error:
        raise _encoding_error(path, "utf-8", line + data.count(b"\n", 0, error.start)) from None


def _encoding_error(path: str, encoding: str, line: int | None) -> InputError:
    return InputError(
        f"{path}{f', line {line},' if line else ''} is not {encoding.upper()} text. Set "
        "input.encoding to the file's encoding, such as cp1252, latin-1 or utf-16."
    )


def _long_line_error(path: str, line: int) -> InputError:
    return InputError(
        f"{path}, line {line}, is longer than the limit of {MAX_LINE_BYTES:,} bytes. "
        "Write one event, or one short list of events, on each line."
    )
