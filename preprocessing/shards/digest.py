"""The hash by which later stages tell whether a dataset has changed."""

import hashlib
import json

import numpy as np
import pyarrow as pa

from preprocessing.arrays import as_matrix, hash_text, mix, to_numpy
from preprocessing.dataset import Summary, labelled


def dataset_digest(summary: Summary, tables: dict[str, pa.Table]) -> str:
    """A hash of all that training and export read. `tables` are the Parquet files but the users'.

    A dataset that format 1 could have held keeps that format's digest, so that its runs resume.
    """
    described, items = summary.to_dict(), tables["items"]
    keys = ("fingerprint", "ordered", "timed", "split", "windows", "shards")
    digest = hashlib.sha256(json.dumps([1, *(described[key] for key in keys)]).encode())
    titles = hash_text(items["title"].fill_null(""))
    digest.update(mix(hash_text(items["id"]), to_numpy(items["intent"]), titles).tobytes())
    digest.update(np.stack([items["brand"].to_numpy(), items["listed"].to_numpy()]).tobytes())
    digest.update(hash_text(tables["intents"]["id"]).tobytes())
    if (filtered := np.flatnonzero(to_numpy(items["filtered_at"].is_valid()))).size:
        digest.update(mix(filtered, to_numpy(items["filtered_at"].drop_null())).tobytes())
    for name, has_label in labelled(items).items():
        if not items[name].equals(has_label):
            digest.update(name.encode() + to_numpy(items[name]).tobytes())
    if "vectors" in tables:
        digest.update(as_matrix(tables["vectors"]["vector"]).data)

    is_plain = summary.event_fields == ["items", "times"] and "catalogue" not in tables
    if not is_plain or summary.anonymous_users or summary.items_unavailable:
        keys_of_format_2 = ("event_fields", "event_signals", "anonymous_users")
        digest.update(json.dumps([described[key] for key in keys_of_format_2]).encode())
        digest.update(to_numpy(items["available"]).tobytes())
        for table in (tables[name] for name in ("brands", "catalogue") if name in tables):
            digest.update(_content(table))
    return digest.hexdigest()[:32]


def tables_digest(tables: dict[str, pa.Table]) -> str:
    """A hash of the whole content of a refreshed catalogue's tables."""
    digest = hashlib.sha256()
    for name, table in sorted(tables.items()):
        digest.update(name.encode())
        digest.update(as_matrix(table["vector"]).data if name == "vectors" else _content(table))
    return digest.hexdigest()[:32]


def _content(table: pa.Table) -> bytes:
    schema = json.dumps([[field.name, str(field.type)] for field in table.schema]).encode()
    cells = (hash_text(column.cast(pa.string()).fill_null("")) for column in table.columns)
    return b"".join([schema, *(hashes.tobytes() for hashes in cells)])
