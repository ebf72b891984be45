"""Which items a later catalogue makes available, with a dataset's counts standing for the log."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from preprocessing.arrays import Array, is_in, to_numpy
from preprocessing.dataset import FIRST_INDEX, SPLITS, Dataset
from preprocessing.meaning.availability import FULL_COVERAGE, coverage_by_periods
from preprocessing.shards.matching import (
    check_some_available,
    listed_if_partial,
    partial_note,
    said_available,
)


def refresh_available(
    dataset: Dataset,
    ids: pa.Array,
    catalogue: pa.Table,
    has_column: bool,
    ignores_marks: bool,
    report: Callable[[str], None],
) -> Array:
    """Whether each of `ids` is available.

    Args:
        dataset: The prepared dataset.
        ids: Its items' ids, and then the new ones.
        catalogue: As `read_catalogue` gives it.
        has_column: Whether the catalogue has an availability column.
        ignores_marks: Whether the settings turn that column off, and with it the dataset's.
        report: Receives what was concluded.
    """
    known, listed = len(dataset.items), is_in(ids, catalogue["item"])
    available = said_available(ids, catalogue)
    if not ignores_marks:
        # Only a column can undo what a column said.
        stays_out = _marked_unavailable(dataset) & ~(listed[:known] & has_column)
        available[:known] &= ~stays_out
        if count := (stays_out & listed[:known]).sum():
            report(
                f"The catalogue has no availability column, so {count:,} of its items stay "
                'unavailable, as they were. Add one, or set columns.available to "" to ignore it.'
            )
    periods = _last_periods(dataset)
    logged = np.flatnonzero(periods)
    if _is_full(dataset, listed[logged], periods[logged], report):
        available[FIRST_INDEX:] &= listed[FIRST_INDEX:]
    check_some_available(available[logged])
    return available


def _marked_unavailable(dataset: Dataset) -> Array:
    """The items that a column made unavailable, and not their absence from the catalogue."""
    marked = ~to_numpy(dataset.items["available"]) & ("available" in dataset.summary.columns)
    # That column is among the kept ones, unless the file had no header.
    if cells := [to_numpy(column.is_valid()) for column in dataset.catalogue.columns]:
        marked &= np.any(cells, axis=0)
    return marked


def _last_periods(dataset: Dataset) -> Array:
    """For each item, the last split with an event of it, from 1. It is 0 if there is none."""
    has_events = np.stack([to_numpy(dataset.items[split]) > 0 for split in SPLITS], axis=1)
    # The other methods cut each user's history, so none of their splits is the recent one.
    numbers = np.arange(1, len(SPLITS) + 1) if dataset.summary.split.method == "time" else 1
    return (has_events * numbers).max(axis=1)


def _is_full(
    dataset: Dataset, in_catalogue: Array, periods: Array, report: Callable[[str], None]
) -> bool:
    """Whether absence makes an item unavailable. The arrays describe the items with events."""
    looks_full = coverage_by_periods(in_catalogue, periods) >= FULL_COVERAGE
    listed_before = listed_if_partial(dataset.summary.notes)
    had_catalogue = "catalogue_item" in dataset.summary.columns and not dataset.is_format_1
    if had_catalogue and listed_before is None:
        if not looks_full:
            report(
                f"The catalogue lists only {in_catalogue.sum():,} of the log's "
                f"{len(in_catalogue):,} items. The dataset's was a full one, so the items that "
                "this one lacks are unavailable."
            )
        return True
    # Splits are coarser than times, so they alone do not overturn what `prepare` concluded.
    if looks_full and in_catalogue.sum() > (listed_before or 0):
        return True
    report(partial_note(in_catalogue))
    return False
