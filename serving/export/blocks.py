"""Bounds a request's memory, by answering it a block at a time inside the graph.

The sizes here are upper estimates. benchmarks/inference/memory.py measures what they lead to.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from models.placements.baskets import MAX_COMPANIONS
from models.ranking.ranker_features import OWN_EVENTS
from models.ranking.scorer import Scorer
from models.recommender import Recommender
from models.types import Tensor

BLOCK_NUMBERS = 2**26  # Of four bytes each, held at once.
_COPIES = 4  # Of a row's scores, between the logits and the top k.
_NUMBERS_PER_ID = 32  # For sorting, counting and looking up one id of a list.
_NUMBERS_TO_DESCRIBE = 1500  # A candidate's features, the ranker's layer, and its reason.


def in_blocks(
    function: Callable[..., Sequence[Tensor]],
    inputs: Sequence[Any],
    dtypes: Sequence[tf.DType],
    numbers_per_row: Tensor,
    answer_width: Tensor = 0,
) -> list[Tensor]:
    """Return `function(*inputs)`, worked out for as many rows at a time as fit in a block.

    `inputs` may be nested. `dtypes` are those of its outputs, whose shapes may differ between
    blocks only in their rows. The whole request and its lists of `answer_width` ids are held too,
    and leave less for a block.
    """
    tensors = tf.nest.flatten(inputs)
    row_count = tf.shape(tensors[0])[0]
    ids = tf.cast(sum(map(tf.size, tensors)) + row_count * answer_width, "float32")
    room = tf.maximum(BLOCK_NUMBERS - _NUMBERS_PER_ID * ids, BLOCK_NUMBERS / 4)
    size = tf.cast(tf.maximum(room / tf.cast(numbers_per_row, "float32"), 1), "int32")
    count = tf.maximum((row_count + size - 1) // size, 1)
    shapes: list[tf.TensorShape] = []

    def answer_block(block: Tensor, parts: list[tf.TensorArray]) -> tuple[Tensor, list[Tensor]]:
        rows = slice(block * size, (block + 1) * size)
        outputs = function(*tf.nest.map_structure(lambda tensor: tensor[rows], inputs))
        shapes[:] = [output.shape for output in outputs]
        return block + 1, [part.write(block, x) for part, x in zip(parts, outputs, strict=True)]

    parts = [tf.TensorArray(dtype, count, infer_shape=False) for dtype in dtypes]
    _, parts = tf.while_loop(
        lambda block, _: block < count, answer_block, (0, parts), parallel_iterations=1
    )
    return [
        tf.ensure_shape(part.concat(), [None, *shape[1:]])
        for part, shape in zip(parts, shapes, strict=True)
    ]


def in_column_blocks(
    function: Callable[[Tensor], Sequence[Tensor]],
    matrix: Tensor,
    dtypes: Sequence[tf.DType],
    numbers_per_cell: Tensor,
) -> list[Tensor]:
    """Return `function(matrix)`, whose outputs have its shape, for some columns at a time."""

    def transposed(columns: Tensor) -> list[Tensor]:
        return [tf.transpose(output) for output in function(tf.transpose(columns))]

    numbers = tf.cast(tf.shape(matrix)[0], "float32") * numbers_per_cell
    return [tf.transpose(x) for x in in_blocks(transposed, [tf.transpose(matrix)], dtypes, numbers)]


def numbers_to_encode(model: Recommender, length: Tensor, other_ids: Tensor = 0) -> Tensor:
    """Return how many numbers one row holds while its history and its other ids are read."""
    settings = model.settings
    if settings.name == "caser":  # The patches under its filters of every height.
        network = (settings.max_length + 2) ** 3 / 6 * settings.width
    else:  # The states of a layer, and its attention.
        read = tf.cast(tf.minimum(length + 1, settings.max_length), "float32")
        network = read * (16 * settings.width + 6 * settings.heads * read)
    return network + _NUMBERS_PER_ID * tf.cast(length + other_ids, "float32")


def numbers_for_anchors(count: Tensor, candidates: Tensor) -> Tensor:
    """Return how many numbers one row holds for its anchors' companions, and for their reasons."""
    return tf.cast(count * MAX_COMPANIONS, "float32") * tf.cast(
        2 * candidates + _NUMBERS_PER_ID, "float32"
    )


def numbers_to_rank(count: int) -> int:
    """Return how many numbers one row holds while `count` items or intents are scored."""
    return _COPIES * count


def numbers_per_vector(model: Recommender) -> int:
    """Return how many numbers one chosen item holds while its vectors are gathered and scored."""
    return _COPIES * model.output_items.rows.shape[1] + _NUMBERS_PER_ID


def numbers_per_candidate(scorer: Scorer, length: Tensor) -> Tensor:
    """Return how many numbers one chosen item holds until it has its final score."""
    compared = 2 * tf.minimum(length, OWN_EVENTS) if scorer.ranker else 0
    described = _NUMBERS_TO_DESCRIBE if scorer.features else 0
    return tf.cast(numbers_per_vector(scorer.model) + described + compared, "float32")
