"""What can only be read whole is copied once, to plain files: archives, workbooks and the like."""

import csv
import io
import json
import re
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Self

from python_calamine import CalamineError, CalamineWorkbook

from preprocessing import storage
from preprocessing.errors import InputError
from preprocessing.logs.columns import simplify
from preprocessing.logs.formats import PARQUET_MAGIC, XLS_MAGIC, ZIP_MAGIC
from preprocessing.logs.formats.sniffing import SAMPLE_LINES
from preprocessing.logs.formats.text import Spelling, marked_encoding, read_start
from preprocessing.logs.frames import Frame, as_parquet
from preprocessing.logs.sources import is_data
from preprocessing.logs.tfds_source import materialise
from preprocessing.storage import File

# Parsed, an array takes about ten times its size in memory.
MAX_ARRAY_BYTES = 2**28
# Each look at a URL is a request, so only those with these names are looked at.
_PACKED_NAME = re.compile(r"\.(zip|xls[xmb]?|ods|json(\.\w+)?)$", re.IGNORECASE)
# What an .xlsx, an .xlsb and an .ods file hold, and other zip archives do not.
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "META-INF/manifest.xml"}
_ARRAY_START = re.compile(rb'(\xef\xbb\xbf)?\s*\[\s*(\{\s*["}]|\]\s*$)')


class Unpacker:
    """Makes the copies in the folder `scratch`, and keeps what the user calls each one."""

    def __init__(self, scratch: str, report: Callable[[str], None]) -> None:
        self._scratch, self._report = scratch, report
        self.origins: dict[str, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Makes an error speak of the user's file, and not of its copy."""
        if isinstance(error, InputError):
            for copy, origin in self.origins.items():
                error.args = (str(error).replace(copy, origin),)

    def plain_files(
        self, files: list[File], frames: list[Frame], kind: str, spelling: Spelling
    ) -> list[File]:
        """Files that workers can read. `kind` is "log" or "catalogue"."""
        files = [materialise(file, self._scratch, self._report) for file in files]
        plain = [part for file in files for part in self._unpack(file, spelling)]
        return plain + [self._save(f"<{kind} frame>", as_parquet(frame)) for frame in frames]

    def _unpack(self, file: File, spelling: Spelling, in_archive: bool = False) -> list[File]:
        """The plain files that a file holds. A plain one is returned as it is."""
        name = self.origins.get(file.path, file.path)
        if storage.is_url(name) and not _PACKED_NAME.search(name):
            return [file]
        magic = storage.read(file.path, size=4)
        if magic == XLS_MAGIC or (magic == ZIP_MAGIC and _is_workbook(file.path)):
            return self._sheets(file.path, name, spelling)
        if magic == ZIP_MAGIC and not in_archive:
            members = self._members(file.path, name)
            return [plain for member in members for plain in self._unpack(member, spelling, True)]
        if magic not in (ZIP_MAGIC, PARQUET_MAGIC):
            encoding = marked_encoding(file.path) or spelling.encoding
            if _ARRAY_START.match(read_start(file.path, encoding, 2**10)):
                return [self._save_text(name, _array_as_lines(file.path, encoding))]
        return [file]

    def _members(self, path: str, name: str) -> list[File]:
        files, passed_over = [], []
        with _open_archive(path) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            for member in sorted(members, key=lambda member: member.filename):
                origin = f"{name}/{member.filename}"
                if not all(map(is_data, re.findall("[^/]*/|[^/]+", member.filename))):
                    passed_over.append(member.filename)
                    continue
                files.append(File(self._new_path(origin), member.file_size, 0))
                with archive.open(member) as content, storage.create(files[-1].path) as copy:
                    shutil.copyfileobj(content, copy)
        self._report_passed_over(name, passed_over)
        if not files:
            raise InputError(f"{name} holds no data. Check the export.")
        return files

    def _sheets(self, path: str, name: str, spelling: Spelling) -> list[File]:
        """The sheet with the most known column names, and the sheets that continue it."""
        try:
            with storage.open_stream(path) as file:
                book = CalamineWorkbook.from_filelike(file)
            sheets = {}
            for title in book.sheet_names:
                sheet = book.get_sheet_by_name(title, load_merged_cells=False)
                sheets[title] = sheet.to_python(skip_empty_area=False)
        except CalamineError as error:
            raise InputError(f"Cannot read the workbook {path} ({error}). Save it again.") from None
        known = {title: _known_names(rows, spelling) for title, rows in sheets.items()}
        main = max(sheets, key=lambda title: (len(known[title]) > 1, len(sheets[title])))
        kept = [t for t in sheets if t == main or (known[t] and known[t] == known[main])]
        self._report_passed_over(name, [t for t in sheets if sheets[t] and t not in kept])
        return [
            self._save_text(f"{name}[{title}]", _sheet_as_text(sheets[title], spelling.delimiter))
            for title in kept
        ]

    def _report_passed_over(self, name: str, parts: list[str]) -> None:
        if parts:
            self._report(f"In {name}, passed over {', '.join(parts[:20])}.")

    def _save_text(self, origin: str, text: str) -> File:
        # The byte-order mark overrules input.encoding, which describes the original.
        return self._save(origin, text.encode("utf-8-sig"))

    def _save(self, origin: str, data: bytes | memoryview) -> File:
        storage.write(path := self._new_path(origin), data)
        return File(path, len(data), 0)

    def _new_path(self, origin: str) -> str:
        self.origins[path := storage.join(self._scratch, "unpacked", uuid.uuid4().hex)] = origin
        return path


@contextmanager
def _open_archive(path: str) -> Iterator[zipfile.ZipFile]:
    try:
        with storage.open_stream(path) as file, zipfile.ZipFile(file) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is cut off or damaged ({error}). Copy it again.") from None
    except RuntimeError as error:  # A password, or a method of compression that Python lacks.
        raise InputError(f"Cannot unpack {path} ({error}). Unzip it first.") from None


def _is_workbook(path: str) -> bool:
    with _open_archive(path) as archive:
        return not _WORKBOOK_PARTS.isdisjoint(archive.namelist())


def _known_names(rows: Sequence[Sequence[object]], spelling: Spelling) -> frozenset[str]:
    """Those of the row that has the most, which is the header."""
    top = islice(rows, SAMPLE_LINES)
    found = (spelling.known_names & {simplify(str(cell)) for cell in row} for row in top)
    return max(found, key=len, default=frozenset())


def _sheet_as_text(rows: Sequence[Sequence[object]], delimiter: str | None) -> str:
    text = io.StringIO()
    writer = csv.writer(text, delimiter=(delimiter or ",")[0], lineterminator="\n")
    writer.writerows(map(_cell_as_text, row) for row in rows)
    return text.getvalue()


def _cell_as_text(cell: object) -> str:
    """On one line, so that a line's number is the row's. A workbook holds 7 as 7.0."""
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return " ".join(str(cell).splitlines())


def _array_as_lines(path: str, encoding: str) -> str:
    data = read_start(path, encoding, MAX_ARRAY_BYTES + 1)
    if len(data) > MAX_ARRAY_BYTES:
        raise InputError(
            f"{path} is a JSON array above the limit of {MAX_ARRAY_BYTES:,} bytes. "
            "Convert it to JSON Lines, which has no limit: jq -c '.[]'"
        )
    try:
        # As text, a number keeps all its digits.
        records = json.loads(data, parse_float=str)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a valid JSON array ({error}). Export it again.") from None
    return "".join(json.dumps(record) + "\n" for record in records)
