"""The few rows of each table that one batch reads. TensorFlow only.

The compiled step sees only those, so each item is encoded once however often it occurs, and the
compiled code holds for a catalogue of any size.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.ops.linalg.sparse import sparse_csr_matrix_ops as csr

from models.layers.table import Table
from models.settings import PADDING, UNKNOWN
from models.training.optimizer import read_rows
from models.types import Rows, Task, Tensor


class DistinctIds(NamedTuple):
    """The ids of one kind in a batch. Padding and the unknown id come first, as in a table."""

    ids: Tensor
    most: int  # No batch has more.


def renumber(
    rows: Rows, tasks: dict[str, Task], tables: Sequence[Table]
) -> tuple[Rows, dict[str, Task], dict[str, DistinctIds]]:
    """Replace each id that the tables read by its place among the distinct ids of its kind."""
    rows, tasks = tf.nest.map_structure(lambda tensor: tensor, (rows, tasks))
    fields: dict[str, list[tuple[Any, str]]] = {name: [(rows, name)] for name in rows}
    for head, task in tasks.items():
        for candidates in (task["targets"], task["negatives"]):
            fields[f"{head}s"].append((candidates, "ids"))
            if "intents" in candidates:
                fields["intents"].append((candidates, "intents"))
    distinct = {}
    for kind, table_rows in {table.of: table.rows.shape[0] for table in tables}.items():
        parts = [tf.reshape(owner[name], [-1]) for owner, name in fields[kind]]
        reserved = [PADDING, UNKNOWN][:table_rows]
        sizes = [len(reserved), *(part.shape[0] for part in parts)]
        ids, places = tf.unique(tf.concat([reserved, *parts], axis=0))
        for (owner, name), own in zip(fields[kind], tf.split(places, sizes)[1:], strict=True):
            owner[name] = tf.reshape(own, owner[name].shape)
        # A power of two stays the same while the catalogue grows a little.
        distinct[kind] = DistinctIds(ids, min(sum(sizes), 2 ** table_rows.bit_length()))
    return rows, tasks, distinct


class Excerpt:
    """A table's `vectors` for some ids, each with its shared parts added, and zeros after them."""

    def __init__(self, table: Table, distinct: DistinctIds) -> None:
        self._own, self._shared = distinct, []
        vectors, count = read_rows(table.rows, distinct.ids), tf.size(distinct.ids)
        for part in table.shared_parts(distinct.ids):
            ids, places = tf.unique(tf.cast(tf.reshape(part.rows, [-1]), "int32"))
            owners = tf.range(tf.size(places)) // part.rows.shape[1]
            weights = csr.sparse_tensor_to_csr_sparse_matrix(
                tf.cast(tf.stack([owners, places], axis=1), "int64"),
                tf.reshape(part.weights, [-1]),
                tf.cast([count, tf.size(ids)], "int64"),
            )
            vectors += csr.sparse_matrix_mat_mul(weights, read_rows(part.table, ids))
            most = min(distinct.most * part.rows.shape[1], part.table.shape[0])
            self._shared.append((DistinctIds(ids, most), weights))
        filled = tf.pad(vectors, [[0, distinct.most - count], [0, 0]])
        self.vectors = tf.ensure_shape(filled, (distinct.most, table.rows.shape[1]))

    def gradients(self, of_vectors: Tensor, fixed_shapes: bool) -> list[tuple[Tensor, Tensor]]:
        """Return distinct ids and their rows' gradients, for each of the table's `tables`.

        With `fixed_shapes`, the first id then repeats with zeros, up to the most of any batch.
        """
        own = of_vectors[: tf.size(self._own.ids)]
        # `transpose_a` would add up the threads' sums in an order that varies from run to run.
        shared = [
            (distinct, csr.sparse_matrix_mat_mul(csr.sparse_matrix_transpose(w, tf.float32), own))
            for distinct, w in self._shared
        ]
        return [
            _filled(distinct, rows) if fixed_shapes else (distinct.ids, rows)
            for distinct, rows in [(self._own, own), *shared]
        ]


def _filled(distinct: DistinctIds, rows: Tensor) -> tuple[Tensor, Tensor]:
    missing = distinct.most - tf.size(distinct.ids)
    ids = tf.pad(distinct.ids, [[0, missing]], constant_values=distinct.ids[0])
    return ids, tf.pad(rows, [[0, missing], [0, 0]])
