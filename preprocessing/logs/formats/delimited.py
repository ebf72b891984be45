"""CSV and its relatives."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from preprocessing.arrays import Array, offsets, to_numpy, whole
from preprocessing.errors import InputError
from preprocessing.logs.columns import Header
from preprocessing.logs.formats.base import REPEATED_HEADER, FileBlock, Malformed, ParsedRows
from preprocessing.logs.formats.quoting import Quoting, Reading
from preprocessing.logs.formats.sniffing import find_table, one_byte
from preprocessing.logs.formats.text import MAX_LINE_BYTES, Spelling, TextFile, count_lines
from preprocessing.logs.values import trimmed

_MISFIT = "wrong_field_count"
_BLANK = "blank"


class Delimited(TextFile):
    def __init__(self, path: str, spelling: Spelling, head: str) -> None:
        super().__init__(path, spelling, head)
        table = find_table(head, spelling)
        self.delimiter, self.header = table.delimiter, Header(path, table.names, table.named)
        self.first_byte += len("".join(table.preamble).encode())
        self.first_line += len(table.preamble)
        self._quoting = Quoting(self.delimiter, spelling.quoted_line_breaks)
        self._width = len(self.header.names)
        self._plain_records = self._quoting.plain_records(self._width)

    def whole_records(self, data: bytes, line: int, last: bool) -> tuple[int, list[int]]:
        if b'"' not in data:
            return super().whole_records(data, line, last)
        # A last line that stops inside quotes, with no line end, is cut off: `read` rejects it.
        text = data + b"\n" if last else data
        end, counted, strays = 0, 0, []
        while True:
            if plain := self._plain_records.match(text, end, end + MAX_LINE_BYTES + 1):
                end = plain.end()
                continue
            if not (line_end := data.find(b"\n", end) + 1):
                break
            record = self._quoting.record_at(text, end)
            if not (record or last or len(data) - end > MAX_LINE_BYTES):
                break  # The quote may close in the next chunk.
            reading = self._quoting.reading(record, self._width) if record else None
            if record and reading is Reading.ONE_RECORD:
                end += len(record)
                continue
            line, counted = line + data.count(b"\n", counted, end), end
            if record and reading is Reading.AMBIGUOUS:
                raise self._ambiguity_error(line, line + record.count(b"\n") - 1)
            strays.append(line)
            end = line_end
        return (len(data) if last else end), strays

    def read(self, block: FileBlock, positions: list[int]) -> Iterator[ParsedRows]:
        data = self._escape(self.load(block), block, block.stray_quotes)
        rows = self._read(data, block, positions)
        # Two stray quotes on one line join the fields between them.
        joined = [
            line
            for line, reason, text in rows.malformed
            if reason == _MISFIT
            and "\n" not in text
            and self._quoting.fits(text.encode(), self._width)
        ]
        yield self._read(self._escape(data, block, joined), block, positions) if joined else rows

    def _escape(self, data: bytes, block: FileBlock, line_numbers: Sequence[int]) -> bytes:
        if not line_numbers:
            return data
        lines = data.split(b"\n")
        for index in (number - block.first_line for number in line_numbers):
            lines[index] = self._quoting.escape(lines[index], self._width)
        return b"\n".join(lines)

    def _read(self, data: bytes, block: FileBlock, positions: list[int]) -> ParsedRows:
        columns, misfits = self._parse(data, positions)
        count = len(columns[positions[0]]) + len(misfits)
        parsed = np.delete(np.arange(count), misfits) if misfits else np.arange(count)
        lines, records = block.first_line + np.arange(count), None
        suspect = self._suspects(columns)
        if b'"' in data:
            suspect |= parsed == count - 1
            if count != count_lines(data):
                records = re.findall(b"%b|(?s:.+)" % self._quoting.record.pattern, data)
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
        return ParsedRows(columns, pa.array(lines[parsed]), malformed)

    def _parse(self, data: bytes, positions: list[int]) -> tuple[dict[int, pa.Array], list[int]]:
        """The records that have as many fields as the header, and the indices of the others."""
        misfits = []

        def skip(row: pyarrow.csv.InvalidRow) -> str:
            misfits.append(row.number - 1)
            return "skip"

        byte = one_byte(self.delimiter)
        if byte != self.delimiter:
            data = data.replace(self.delimiter.encode(), byte.encode())
        names = [str(position) for position in range(self._width)]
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

    def _suspects(self, columns: dict[int, pa.Array]) -> Array:
        """The rows that may be blank, or the header again."""
        (position, first), *others = columns.items()
        text = trimmed(first)
        suspect = to_numpy(pc.binary_length(text)) == 0
        for _, column in others:  # A guest's row has no user, but has the other cells.
            if suspect.any():
                cells = pc.ascii_trim(trimmed(column.filter(suspect)), '"')
                suspect[suspect.copy()] = to_numpy(pc.binary_length(cells)) == 0
        if self.header.named:
            suspect |= to_numpy(pc.equal(text, self.header.names[position]))
        return suspect

    def _find_fault(self, record: bytes, fits: bool) -> str | None:
        fields = [field.strip().strip('"') for field in record.decode().split(self.delimiter)]
        if not any(fields):
            return _BLANK
        if b'"' in record and not self._quoting.record.fullmatch(record + b"\n"):
            return "cut_off_line"
        if self.header.named and fields == self.header.names:
            return REPEATED_HEADER
        return None if fits else _MISFIT

    def _ambiguity_error(self, first: int, last: int) -> InputError:
        return InputError(
            f"{self.path}, lines {first} to {last}, are either one row with line breaks in a "
            "quoted field, or separate rows with stray quotes. Set input.quoted_line_breaks to "
            "true for the first, or to false for the second. For the catalogue, the key is "
            "input.catalogue_quoted_line_breaks."
        )
