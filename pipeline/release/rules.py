"""From the `placements` settings to each item's factor and groups, by SQL over the catalogue."""

import difflib
import json
from collections.abc import Iterator
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from models.settings import Cap, ItemRules, Placement
from preprocessing.arrays import Array, to_numpy, whole
from preprocessing.dataset import FIRST_INDEX, Dataset
from preprocessing.errors import InputError
from preprocessing.logs.sql import query
from serving.settings import PlacementSettings

# The catalogue's own names for these columns work too.
_ROLES = {"id": "catalogue_item", "title": "title", "intent": "intent", "brand": "brand"}
# Files are out of a query's reach already. These would read other rows, or the engine's state.
_FORBIDDEN = ("SUBQUERY", "WINDOW", "STAR", "current_setting")


def rule_columns(dataset: Dataset, logged_prices: Array | None) -> pa.Table:
    """Return what rules may name, with a row for each item but the two reserved ones."""
    items, others = dataset.items, dataset.catalogue
    columns = {"id": items["id"], "title": items["title"], "available": items["available"]}
    for role, names in (("intent", dataset.intents["id"]), ("brand", dataset.brands["id"])):
        labels = names.take(items[role])
        columns[role] = pc.if_else(pc.equal(labels, ""), None, labels)
    columns = {name: own for name, own in columns.items() if own.null_count < len(own)}
    more: dict[str, Any] = {name: others[name] for name in others.column_names}
    for name, role in _ROLES.items():
        if name in columns and isinstance(own := dataset.summary.columns.get(role), str):
            more.setdefault(own, columns[name])
    more.setdefault(str(dataset.summary.columns["item"]), items["id"])
    if logged_prices is not None:
        more.setdefault("price", pa.array(logged_prices, mask=logged_prices == 0))
    for name, column in more.items():  # SQL does not tell names apart by their case.
        if name.lower() not in map(str.lower, columns):
            columns[name] = column
    return pa.table(columns).slice(FIRST_INDEX)


def apply_rules(settings: dict[str, PlacementSettings], columns: pa.Table) -> dict[str, Placement]:
    """Return each placement with its rules worked out. Refuse a rule that cannot be meant."""
    return {
        name: Placement(own.kind, _item_rules(f"placements.{name}", own, columns))
        for name, own in settings.items()
    }


def _item_rules(key: str, settings: PlacementSettings, columns: pa.Table) -> ItemRules:
    factors = np.ones(len(columns))
    if settings.where is not None:
        factors *= _matches(f"{key}.where", settings.where, columns)
    for boost in settings.boost:
        factors[_matches(f"{key}.boost", boost.where, columns)] *= boost.factor
    caps = {
        name: Cap(_groups(f"{key}.max_per", name, columns), most)
        for name, most in settings.max_per.items()
    }
    has_factors = settings.where is not None or settings.boost
    return ItemRules(np.pad(factors, (FIRST_INDEX, 0)) if has_factors else None, caps)


def _matches(key: str, condition: str, columns: pa.Table) -> Array:
    """Return for which items a condition is true. A missing value makes it false."""
    subject = f"{key} is {condition!r}"
    nodes: list[dict[str, Any]] = []
    try:
        # As the parser prints it back, it is one expression and nothing else.
        select = f"SELECT ({duckdb.SQLExpression(condition)}) FROM rows"
        tree = query("SELECT json_serialize_sql(?::VARCHAR)", columns, select)[0][0].as_py()
        nodes += _nodes(json.loads(tree))
        if any(
            node.get(field) in _FORBIDDEN for node in nodes for field in ("class", "function_name")
        ):
            raise InputError(f"{subject}. It may only read each item's own columns.")
        results = query(select, columns)[0]
    except duckdb.Error as error:
        reason = str(error).partition("\n")[0]
        for name in (node["column_names"][0] for node in nodes if "column_names" in node):
            if f'"{name}"' in reason:
                _column(subject, name, columns)
        raise InputError(f"{subject}, which is no valid SQL condition. {reason}") from None
    if results.type != pa.bool_() or len(results) != len(columns):
        raise InputError(f"{subject}, which is not true or false for each item. Compare a column.")
    if not (found := to_numpy(results.fill_null(False))).any():
        raise InputError(f"{subject}, which no item matches. Text must match in case too.")
    return found


def _groups(key: str, name: str, columns: pa.Table) -> Array:
    """Number a column's values from 1. An item with no value gets 0."""
    values = whole(_column(f"{key} is set", name, columns))
    if values.null_count == len(values):
        raise InputError(f"{key} names {name!r}, in which no item has a value.")
    return np.pad(to_numpy(values.dictionary_encode().indices.fill_null(-1)) + 1, (FIRST_INDEX, 0))


def _column(subject: str, name: str, columns: pa.Table) -> pa.ChunkedArray:
    names = {own.lower(): own for own in columns.column_names}
    if name.lower() not in names:
        nearest = difflib.get_close_matches(name.lower(), names, n=20, cutoff=0)
        raise InputError(
            f"{subject}, but the catalogue has no column {name!r}. It has "
            f"{', '.join(names[n] for n in nearest)}. Put text in 'single quotes'."
        )
    return columns[names[name.lower()]]


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    """Yield every object in a parsed query, parents first."""
    if isinstance(tree, dict):
        yield tree
    for child in (
        tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ()
    ):
        yield from _nodes(child)
