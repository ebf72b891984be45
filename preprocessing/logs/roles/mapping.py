"""The columns to read from the log and from the catalogue."""

from collections.abc import Callable, Collection

from preprocessing.errors import InputError
from preprocessing.events import COLUMN_FIELDS
from preprocessing.logs.columns import Header, Mapping
from preprocessing.logs.roles import checks
from preprocessing.logs.roles.attributes import choose_attribute
from preprocessing.logs.roles.candidates import candidates, report_choice, whole_name
from preprocessing.logs.roles.log_roles import LogRoles
from preprocessing.logs.roles.matching import CatalogueIds, CatalogueScan
from preprocessing.logs.roles.names import USUAL_NAMES, usual_name
from preprocessing.logs.roles.sample import Sample
from preprocessing.meaning.vectors import holds_vectors
from preprocessing.settings import Settings

_LOG_ROLES = (
    "user",
    "item",
    "timestamp",
    "order",
    "event",
    "basket",
    "session",
    "quantity",
    "price",
)
# These may be in the log, in the catalogue, or in both.
_SHARED_ROLES = ("title", "brand", "intent")
CATALOGUE_ROLES = (*_SHARED_ROLES, "available", "product", "vector")


def map_columns(
    log: Sample,
    catalogue: Sample | None,
    scan_catalogue: CatalogueScan | None,
    settings: Settings,
    report: Callable[[str], None],
) -> tuple[Mapping, Mapping]:
    roles = list(dict.fromkeys([*_LOG_ROLES, *(f.role for f in COLUMN_FIELDS), *_SHARED_ROLES]))
    roles += ["rating"] if settings.filter.min_rating is not None else []
    in_log, in_catalogue = _given(
        log.header, catalogue.header if catalogue else None, roles, settings
    )
    unset = [role for role, column in settings.columns if column is None and role in USUAL_NAMES]
    given_id = settings.columns.catalogue_item
    ids = None
    if catalogue and scan_catalogue:
        ids = CatalogueIds(catalogue, scan_catalogue, given_id)

    chooser = LogRoles(log, in_log, [role for role in roles if role in unset], report)
    chooser.choose(ids)
    in_log = {role: chooser.mapping[role] for role in roles if role in chooser.mapping}
    _check_roles(log, in_log, settings)
    _check_rows(log, in_log)
    if not (catalogue and scan_catalogue and ids):
        return in_log, {}

    match = ids.match(log, in_log["item"])
    checks.check_files_match_catalogue(log, in_log["item"], match.rows)
    in_catalogue = {"catalogue_item": match.column} | in_catalogue
    add_catalogue_roles(catalogue, scan_catalogue, in_catalogue, unset, report)
    for role in ("intent", "brand"):
        # Another column, such as ids beside the catalogue's names, would add labels of its own.
        if role in unset and role in in_log and role in in_catalogue:
            names = (usual_name(str(m[role]).split("|")[0], role) for m in (in_log, in_catalogue))
            if len(set(names)) > 1:
                del in_log[role]
    return in_log, in_catalogue


def add_catalogue_roles(
    catalogue: Sample,
    scan: CatalogueScan,
    mapping: Mapping,
    unset: Collection[str],
    report: Callable[[str], None],
) -> None:
    """Adds to a mapping that has the catalogue's id the columns for the roles in `unset`."""
    plain_roles = [role for role in CATALOGUE_ROLES if role in unset and role != "vector"]
    _describe_items(catalogue, mapping, plain_roles, report)
    if "vector" in unset:
        mapping |= _find_vector(catalogue, scan, report)


def _given(
    log: Header, catalogue: Header | None, log_roles: list[str], settings: Settings
) -> tuple[Mapping, Mapping]:
    """The columns that the settings name, each for the files that have it."""
    given = {role: column for role, column in settings.columns if column not in (None, "")}
    in_log: Mapping = {}
    in_catalogue: Mapping = {}
    for role, column in given.items():
        for_log, for_catalogue = role in log_roles, role in CATALOGUE_ROLES
        if role in _SHARED_ROLES and catalogue:
            for_log, for_catalogue = log.has(column), catalogue.has(column)
            if isinstance(column, int) and for_log and for_catalogue:
                # Only an intent may be a spare position of a log with no header.
                is_spare = all(given.get(other) != column for other in _LOG_ROLES)
                for_log = role == "intent" and not log.named and is_spare
                for_catalogue = not for_log
            if not (for_log or for_catalogue):
                both = Header(f"{log.path} or {catalogue.path}", log.names + catalogue.names)
                both.require(role, column)
        elif role in ("title", "brand"):
            # Settings that were written for a catalogue also serve a run without it.
            for_log = isinstance(column, str) and log.has(column)
        if for_log:
            in_log[role] = whole_name(log, role, column)
        if for_catalogue and catalogue:
            in_catalogue[role] = whole_name(catalogue, role, column)
    return in_log, in_catalogue


def _describe_items(
    catalogue: Sample, mapping: Mapping, roles: list[str], report: Callable[[str], None]
) -> None:
    """Adds the catalogue's columns for some roles."""
    header, item = catalogue.header, mapping["catalogue_item"]
    found = {role: candidates(catalogue, role) for role in roles}
    if found.get("intent"):
        # A shop that leaves its categories empty may sort its products by type.
        found["intent"] += [c for c in candidates(catalogue, "event") if c.usual.text == "type"]
    named = {header.names.index(c.column) for role in roles for c in found[role]}
    catalogue.read({*named, *catalogue.header.find(item)}, catalogue.header.find(item))
    for role in roles:
        # Where a log has only the items' names, the id is the title too.
        taken = [c for r, c in mapping.items() if (r, role) != ("catalogue_item", "title")]
        free = [c for c in found[role] if header.has(c.column) and c.column not in taken]
        named_so = [c for c in free if c.usual.text != "type"]
        if any(catalogue.filled(c.column).any() for c in named_so):
            free = named_so
        if column := choose_attribute(catalogue, role, free, item, in_log=False):
            mapping[role] = column
            report_choice(role, column, free if role in ("intent", "brand") else [], report)


def _find_vector(catalogue: Sample, scan: CatalogueScan, report: Callable[[str], None]) -> Mapping:
    """The best named column that holds lists of numbers. A sample has only a list's first."""
    found = [
        candidate
        for candidate in candidates(catalogue, "vector")
        if catalogue.header.has(candidate.column)
        and holds_vectors(part.columns["vector"] for part in scan({"vector": candidate.column}))
    ]
    if not found:
        return {}
    report_choice("vector", found[0].column, found, report)
    return {"vector": found[0].column}


def _check_roles(sample: Sample, mapping: Mapping, settings: Settings) -> None:
    log = sample.header
    has_user = not {"user", "basket", "session"}.isdisjoint(mapping)
    for role, found in [("user", has_user), ("item", "item" in mapping)]:
        if not found:
            raise InputError(
                f"No {role} column in {log}. Name it with --set columns.{role}=NAME. For a file "
                "with no header, give positions: columns.user=0, columns.item=1 and so on. If "
                f"the {role}s are in another table, join the two first."
            )
    if "user" in mapping and log.find(mapping["user"]) == log.find(mapping["item"]):
        raise InputError("columns.user and columns.item name the same column. Change one.")
    if "timestamp" not in mapping and "order" not in mapping:
        raise InputError(
            f"No time column in {log}. Set columns.timestamp, or set columns.order to a column "
            "that numbers each user's events. If the times are in another table, join them first."
        )
    keep = settings.filter
    needs = [
        ("timestamp", keep.since or keep.until, "filter.since and filter.until"),
        ("timestamp", keep.skip_days, "filter.skip_days"),
        ("event", keep.events, "filter.events"),
        ("rating", keep.min_rating is not None, "filter.min_rating"),
    ]
    for role, wanted, key in needs:
        for header in sample.headers if wanted else []:
            if role not in mapping or not header.has(mapping[role]):
                raise InputError(f"No {role} column in {header} for {key}. Set columns.{role}.")
    if settings.split.method == "time" and "timestamp" not in mapping:
        raise InputError(
            f"The split by time needs times, and there are none in {log}. Set columns.timestamp, "
            "or split each user's history with split.method=leave-one-out or ratio."
        )


def _check_rows(sample: Sample, mapping: Mapping) -> None:
    checks.check_single_items(sample, mapping["item"])
    if "timestamp" in mapping:
        checks.check_time_precision(sample, mapping["timestamp"])
    for role in ("item", "user"):
        if role in mapping:
            checks.check_same_spelling(sample, role, mapping[role])
