"""CSV and its relatives."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from preprocessing.arrays import Array, offsets, to_numpy, whole
from preprocessing.columns import Header
from preprocessing.errors import InputError
from preprocessing.formats.base import REPEATED_HEADER, Block, Malformed, Rows
from preprocessing.formats.sniffing import find_table, one_byte
from preprocessing.formats.text import MAX_LINE_BYTES, Spelling, TextFile, count_lines

# A quote opens a field only at the field's start. Text may follow the closing quote only if the
# field is on one line: otherwise a stray quote has swallowed rows.
_RECORD = rb"""
    [^"\n]*+
    (?:
        (?: (?<=[^\n]) (?<!%(delimiter)b) "
          | " [^"\n]*+ (?: "" [^"\n]*+ )*+ "
          | " [^"]*+ (?: "" [^"]*+ )*+ " (?= %(delimiter)b | [ \r]*+ \n )
        )
        [^"\n]*+
    )*+
    \n
"""
_BLANK = "blank"


class Delimited(TextFile):
    def __init__(self, path: str, spelling: Spelling, head: str) -> None:
        super().__init__(path, spelling, head)
        table = find_table(head, spelling)
        self.delimiter, self.header = table.delimiter, Header(path, table.names, table.named)
        self.first_byte += len("".join(table.preamble).encode())
        self.first_line += len(table.preamble)
        self._record = b"(?x:%b)" % (_RECORD % {b"delimiter": re.escape(self.delimiter.encode())})

    def end_of_records(self, data: bytes, line: int, last: bool) -> int:
        if b'"' not in data:
            return super().end_of_records(data, line, last)
        records = re.match(b"%b*+" % self._record, data + b"\n" if last else data)
        end = records.end() if records else 0
        # A last line that stops inside quotes is only cut off, and `read` rejects it.
        if len(data) - end > MAX_LINE_BYTES or (last and b"\n" in data[end:].rstrip()):
            raise InputError(
                f"{self.path}, line {line + count_lines(data, end)}, opens a quote that is not "
                f'closed within {MAX_LINE_BYTES:,} bytes. Close it, or write it as "" in quotes.'
            )
        return len(data) if last else end

    def read(self, block: Block, positions: list[int]) -> Iterator[Rows]:
        data = self.load(block)
        columns, misfits = self._parse(data, positions)
        count = len(columns[positions[0]]) + len(misfits)
        parsed = np.delete(np.arange(count), misfits) if misfits else np.arange(count)
        lines, records = block.first_line + np.arange(count), None
        suspect = self._suspects(columns[positions[0]], positions[0])
        if b'"' in data:
            suspect |= parsed == count - 1
            if count != count_lines(data):
                records = re.findall(b"%b|(?s:.+)" % self._record, data)
                lines = block.first_line + offsets(np.array([r.count(b"\n") for r in records]))

        faults = {}
        for indices, fits in [(misfits, False), (parsed[suspect].tolist(), True)]:
            for index in indices:
                records = records or data.split(b"\n")
                if reason := self._find_fault(record := records[index].rstrip(b"\n"), fits):
                    faults[index] = Malformed(int(lines[index]), reason, record.decode())
        if faults:
            sound = ~np.isin(parsed, list(faults))
            columns, parsed = {p: c.filter(sound) for p, c in columns.items()}, parsed[sound]
        malformed = [fault for fault in faults.values() if fault.reason != _BLANK]
        yield Rows(columns, pa.array(lines[parsed]), malformed)

    def _parse(self, data: bytes, positions: list[int]) -> tuple[dict[int, pa.Array], list[int]]:
        """The records that have as many fields as the header, and the indices of the others."""
        misfits = []

        def skip(row: pyarrow.csv.InvalidRow) -> str:
            misfits.append(row.number - 1)
            return "skip"

        byte = one_byte(self.delimiter)
        if byte != self.delimiter:
            data = data.replace(self.delimiter.encode(), byte.encode())
        names = [str(position) for position in range(len(self.header.names))]
        types = {names[position]: pa.string() for position in positions}
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(
                column_names=names, block_size=len(data) + 1, use_threads=False
            ),
            pyarrow.csv.ParseOptions(
                delimiter=byte, ignore_empty_lines=False, invalid_row_handler=skip
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=types, include_columns=list(types)
            ),
        )
        columns = [whole(column) for column in table.columns]
        if byte != self.delimiter and b'"' in data:
            columns = [pc.replace_substring(text, byte, self.delimiter) for text in columns]
        return dict(zip(positions, columns, strict=True)), misfits

    def _suspects(self, column: pa.Array, position: int) -> Array:
        """The rows that may be blank, or the header again."""
        text = pc.ascii_trim_whitespace(column)
        suspect = to_numpy(pc.binary_length(text)) == 0
        if self.header.named:
            suspect |= to_numpy(pc.equal(text, self.header.names[position]))
        return suspect

    def _find_fault(self, record: bytes, fits: bool) -> str | None:
        fields = [field.strip().strip('"') for field in record.decode().split(self.delimiter)]
        if not any(fields):
            return _BLANK
        if b'"' in record and not re.fullmatch(self._record, record + b"\n"):
            return "cut_off_line"
        if self.header.named and fields == self.header.names:
            return REPEATED_HEADER
        return None if fits else "wrong_field_count"
