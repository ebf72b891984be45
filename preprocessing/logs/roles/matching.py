"""Which column of the catalogue holds the ids that a column of the log does."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from preprocessing.arrays import Array, to_numpy
from preprocessing.errors import InputError
from preprocessing.logs.columns import Mapping, simplify
from preprocessing.logs.fields import RoleColumns
from preprocessing.logs.roles.candidates import candidates, whole_name
from preprocessing.logs.roles.names import usual_name
from preprocessing.logs.roles.sample import Sample

CatalogueScan = Callable[[Mapping], Iterator[RoleColumns]]
_ROLE = "catalogue_item"


class IdMatch(NamedTuple):
    column: str | int
    # Which rows of the log's sample have an item that this column lists.
    rows: Array


class CatalogueIds:
    """The candidates for the catalogue's id. They are read whole, as a sample misses matches."""

    def __init__(self, sample: Sample, scan: CatalogueScan, given: str | int | None) -> None:
        self._sample, self._scan, self._given = sample, scan, given
        self._ids: dict[str | int, pa.ChunkedArray] = {}

    def match(self, log: Sample, item: str | int) -> IdMatch:
        """The column that lists the most of the log's items."""
        name = log.header.names[log.header.find(item)[0]] if log.header.named else ""
        return self.match_cells(name, log.text(item), log.filled(item))

    def match_cells(self, name: str, cells: pa.Array, filled: Array) -> IdMatch:
        """`match` for the cells of a log's column of this name."""
        expected, others = self._columns(name)
        scored = []
        for column in dict.fromkeys(expected + others):
            rows = to_numpy(pc.is_in(cells, self._read(column))) & filled
            # Small numbers match by chance, so an expected name wins unless it has under half.
            score = rows.sum() * (2 if column in expected else 1)
            if score >= filled.sum():
                return IdMatch(column, rows)
            # A title is the id only if it matches.
            if score or column in expected or not usual_name(str(column), "title"):
                scored.append((score, IdMatch(column, rows)))
        if not scored:
            raise InputError(f"No item id in {self._sample.header}. Set columns.catalogue_item.")
        return max(scored, key=lambda pair: pair[0])[1]

    def _columns(self, item: str) -> tuple[list[str | int], list[str | int]]:
        """The columns whose names promise a match with the log's `item`, and the other ids."""
        header = self._sample.header
        if self._given not in (None, ""):
            return [whole_name(header, _ROLE, self._given)], []
        if not header.named:
            return [0], []
        found, usual = candidates(self._sample, _ROLE), usual_name(item, "item")
        is_sku = usual is not None and "sku" in usual.text
        alike = [name for name in header.names if item and simplify(name) == simplify(item)]
        alike += [c.column for c in found if usual and c.usual.text == usual.text]
        alike = alike or [c.column for c in found if not c.usual.tier and not is_sku]
        # Where an id and a SKU match equally, the log's name tells which it has.
        found.sort(key=lambda candidate: ("sku" in candidate.usual.text) != is_sku)
        return [*alike], [candidate.column for candidate in found]

    def _read(self, column: str | int) -> pa.ChunkedArray:
        """A column that cannot be read matches nothing. If it is chosen, the fault shows later."""
        if column not in self._ids:
            chunks = []
            with suppress(InputError):
                chunks = [part.columns[_ROLE] for part in self._scan({_ROLE: column})]
            self._ids[column] = pa.chunked_array(chunks, pa.string())
        return self._ids[column]
