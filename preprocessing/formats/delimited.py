"""CSV and its relatives."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from preprocessing.arrays import Array, offsets, to_numpy, whole
from preprocessing.columns import Header, simplify
from preprocessing.errors import InputError
from preprocessing.formats.base import Block, Malformed, Rows
from preprocessing.formats.text import MAX_LINE_BYTES, Spelling, TextFile

_DELIMITERS = (",", "\t", ";", "|", "::", " ")
_SAMPLE_ROWS = 50
# Arrow and `csv` take a delimiter of one byte. This one stands in for a longer one.
_STAND_IN = "\x1f"


class _Row(NamedTuple):
    fields: list[str]
    first_line: int
    last_line: int


class Delimited(TextFile):
    def __init__(self, path: str, spelling: Spelling, head: str) -> None:
        super().__init__(path, spelling, head)
        lines = list(islice(io.StringIO(head.removeprefix("\ufeff"), newline=""), 4 * _SAMPLE_ROWS))
        self.delimiter, row = _find_top_row(lines, spelling)
        self.header = Header(path, row.fields, named=_is_header(row, spelling))
        skipped = row.last_line if self.header.named else row.first_line - 1
        self.first_byte += len("".join(lines[:skipped]).encode())
        self.first_line += skipped

        # A quote opens a field only at its start. Text may follow the closing quote only if the
        # field is on one line: otherwise a stray quote has swallowed rows.
        delimiter = re.escape(self.delimiter.encode())
        self._quote = (
            rb'(?:(?<=[^\n])(?<!%b)"|"[^"\n]*+(?:""[^"\n]*+)*+"'
            rb'|"[^"]*+(?:""[^"]*+)*+"(?=%b|[\r\n]|\Z))' % (delimiter, delimiter)
        )
        self._record = rb'[^"\n]*+(?:%b[^"\n]*+)*+\n' % self._quote

    def end_of_records(self, data: bytes, line: int, last: bool) -> int:
        if b'"' not in data:
            return super().end_of_records(data, line, last)
        records = re.match(rb"(?:%b)*+" % self._record, data)
        end = records.end() if records else 0
        if len(data) - end > MAX_LINE_BYTES or (last and b"\n" in data[end:].rstrip()):
            if not (last and re.fullmatch(self._record, data[end:] + b"\n")):
                line += data.count(b"\n", 0, end)
                raise InputError(
                    f"{self.path}, line {line}, opens a quote that is not closed within "
                    f'{MAX_LINE_BYTES:,} bytes. Close it, and write a quote inside quotes as "".'
                )
        return len(data) if last else end

    def read(self, block: Block, positions: list[int]) -> Iterator[Rows]:
        data = self.load(block)
        table, invalid = self._parse(data, positions)
        count = len(table) + len(invalid)
        lines, records = block.first_line + np.arange(count), None
        if b'"' in data and (count != data.count(b"\n") or self._ends_in_quote(data)):
            records = self._records(data)
            lines = block.first_line + offsets(np.array([r.count(b"\n") for r in records]))[:-1]
        parsed = np.delete(np.arange(count), invalid) if invalid else np.arange(count)
        suspect = self._suspects(table[str(positions[0])], positions[0])
        if records and not re.fullmatch(self._record, records[-1]):
            suspect |= parsed == count - 1
        malformed, dropped = [], []
        if doubtful := sorted([*invalid, *parsed[suspect].tolist()]):
            records = records or data.split(b"\n")
            wrong_width = set(invalid)
            for index in doubtful:
                reason = self._judge(records[index], index in wrong_width)
                dropped += [index] if reason else []
                if reason and reason != "blank":
                    text = records[index].decode().rstrip("\n")
                    malformed.append(Malformed(int(lines[index]), reason, text))
            keep = ~np.isin(parsed, dropped)
            table, parsed = table.filter(keep), parsed[keep]
        columns = {position: whole(table[str(position)]) for position in positions}
        yield Rows(columns, pa.array(lines[parsed]), malformed)

    def _parse(self, data: bytes, positions: list[int]) -> tuple[pa.Table, list[int]]:
        """The records that have as many fields as the header, and the indices of the others."""
        invalid = []

        def skip(row: pyarrow.csv.InvalidRow) -> str:
            invalid.append(row.number - 1)
            return "skip"

        delimiter = _single(self.delimiter)
        data = (
            data.replace(self.delimiter.encode(), delimiter.encode())
            if delimiter != self.delimiter
            else data
        )
        wanted = {str(position): pa.string() for position in positions}
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(
                column_names=[str(position) for position in range(len(self.header.names))],
                block_size=len(data) + 1,
                use_threads=False,
            ),
            pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False, invalid_row_handler=skip),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=wanted, include_columns=list(wanted)
            ),
        )
        return table, invalid

    def _records(self, data: bytes) -> list[bytes]:
        return re.findall(rb"%b|(?s:.+)" % self._record, data)

    def _ends_in_quote(self, data: bytes) -> bool:
        return not re.fullmatch(self._record, data[data.rfind(b"\n", 0, -1) + 1 :])

    def _suspects(self, column: pa.ChunkedArray, position: int) -> Array:
        """The rows that may be blank, or the header again."""
        text = pc.ascii_trim_whitespace(column)
        suspect = to_numpy(pc.binary_length(text)) == 0
        if self.header.named:
            suspect |= to_numpy(pc.equal(text, self.header.names[position]))
        return suspect

    def _judge(self, record: bytes, wrong_width: bool) -> str | None:
        text = record.decode()
        if not text.strip(f'{self.delimiter}" \t\n'):
            return "blank"
        if '"' in text and not re.fullmatch(self._record, record.rstrip(b"\n") + b"\n"):
            return "cut_off_line"
        if wrong_width:
            return "wrong_field_count"
        names = [field.strip(' "\n') for field in text.split(self.delimiter)]
        return "repeated_header" if self.header.named and names == self.header.names else None


def _single(delimiter: str) -> str:
    return delimiter if len(delimiter.encode()) == 1 else _STAND_IN


def _split(lines: list[str], delimiter: str) -> list[_Row]:
    """The first rows that are not blank."""
    single = _single(delimiter)
    reader = csv.reader((line.replace(delimiter, single) for line in lines), delimiter=single)
    rows, line = [], 0
    with suppress(csv.Error):
        for fields in reader:
            if any(field.strip() for field in fields):
                rows.append(_Row(fields, line + 1, reader.line_num))
            line = reader.line_num
    return rows[:_SAMPLE_ROWS]


def _recognised(row: _Row, spelling: Spelling) -> int:
    return len({simplify(field[:80]) for field in row.fields} & spelling.known_names)


def _is_header(row: _Row, spelling: Spelling) -> bool:
    return not spelling.by_position or _recognised(row, spelling) > 1


def _find_top_row(lines: list[str], spelling: Spelling) -> tuple[str, _Row]:
    """The delimiter, and the header or else the first row of data. A title may stand above it."""
    tables = {
        d: _split(lines, d) for d in ([spelling.delimiter] if spelling.delimiter else _DELIMITERS)
    }
    rows = [
        (d, row) for d, table in tables.items() for row in table if d != " " or len(tables) == 1
    ]
    if not rows:
        return ",", _Row([], 1, 1)
    best = max(rows, key=lambda found: _recognised(found[1], spelling))
    if _recognised(best[1], spelling) > 1:
        return best
    delimiter = max(tables, key=lambda d: _usual_width(tables[d])[1])
    width = _usual_width(tables[delimiter])[0]
    return delimiter, next(row for row in tables[delimiter] if len(row.fields) == width)


def _usual_width(rows: list[_Row]) -> tuple[int, int]:
    """The commonest number of fields, and how many rows have it if it is more than one."""
    [(width, count)] = Counter(len(row.fields) for row in rows).most_common(1) or [(0, 0)]
    return width, count if width > 1 else 0
