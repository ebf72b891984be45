"""The columns to read from a later catalogue, given those that a dataset was prepared from."""

from collections.abc import Callable

import numpy as np

from preprocessing.arrays import to_numpy, whole
from preprocessing.dataset import FIRST_INDEX, LISTED, Dataset
from preprocessing.logs.columns import Header, Mapping
from preprocessing.logs.roles.candidates import whole_name
from preprocessing.logs.roles.mapping import CATALOGUE_ROLES, add_catalogue_roles
from preprocessing.logs.roles.matching import CatalogueIds, CatalogueScan
from preprocessing.logs.roles.sample import Sample
from preprocessing.settings import Settings

_ID = "catalogue_item"


def remap_columns(
    catalogue: Sample,
    scan: CatalogueScan,
    dataset: Dataset,
    settings: Settings,
    report: Callable[[str], None],
) -> Mapping:
    """For each role: the column in the settings, or the dataset's, or the one `prepare` finds."""
    header, given = catalogue.header, dict(settings.columns)
    named = {role: _named(header, role, given[role], dataset) for role in (_ID, *CATALOGUE_ROLES)}
    mapping: Mapping = {role: column for role, column in named.items() if column is not None}
    if _ID not in mapping:
        ids, name = whole(dataset.items["id"])[FIRST_INDEX:], str(dataset.summary.columns["item"])
        match = CatalogueIds(catalogue, scan, None).match_cells(name, ids, np.ones(len(ids), bool))
        mapping = {_ID: match.column} | mapping

    # A stock file need not call its column what the settings do.
    sought = [r for r in CATALOGUE_ROLES if given[r] is None or (r == "available" and given[r])]
    unset = [role for role in sought if role not in mapping]
    add_catalogue_roles(catalogue, scan, mapping, unset, report)
    for role in (role for role in unset if role in LISTED and _was_listed(role, dataset)):
        # A column that lost to another, as a description does to a title, holds other labels.
        if mapping.get(role) in dataset.catalogue.column_names:
            report(f"Not using {mapping.pop(role)!r} as the {role}, since the dataset did not.")
    return mapping


def _named(
    header: Header, role: str, given: str | int | None, dataset: Dataset
) -> str | int | None:
    """The column that the settings or else the dataset's summary name, if this file has it."""
    used = dataset.summary.columns.get(role)
    # The summary has one column for a role, which is the log's if the catalogue had none.
    is_logs = used is not None and role in LISTED and not _was_listed(role, dataset)
    if given is None:
        fits = used is not None and header.named == isinstance(used, str) and header.has(used)
        return used if fits and not is_logs else None
    if given == "" or (is_logs and isinstance(given, int) and given == used):
        return None
    # A file may leave out a column that the dataset had. Any other missing one is a mistake.
    was_used = given == used or (isinstance(given, str) and Header("", [str(used)]).has(given))
    if was_used and used is not None:
        return used if header.has(used) else None
    return whole_name(header, role, given)


def _was_listed(role: str, dataset: Dataset) -> bool:
    return bool(to_numpy(dataset.items[LISTED[role]]).any())
