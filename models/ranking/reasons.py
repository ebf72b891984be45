"""Which earlier item counted most for a recommendation."""

from keras import ops

from models.events import Events
from models.indexing import extent, pick
from models.ranking.features import LATEST
from models.ranking.filters import among
from models.ranking.scorer import Encoded, Scorer
from models.ranking.sparse import ItemValues
from models.settings import PADDING
from models.types import Tensor


def reasons(scorer: Scorer, encoded: Encoded, items: Tensor) -> Tensor:
    """Return an anchor or an earlier item for each of [B, K] items, or padding.

    It is the anchor that raised the item most, if any did. Otherwise it is the item itself if the
    history has it, or else the one among the latest whose linear terms raised it most.
    """
    history, found = Events(encoded.history), ops.zeros_like(items)
    if scorer.features:
        terms = scorer.features.of_neighbours(history)
        found = _strongest(history["items"][:, -LATEST:], terms, items, found)
    found = ops.where(among(items, history["items"]), items, found)
    if encoded.question and scorer.cart:
        anchors = encoded.question.anchors
        found = _strongest(anchors, [scorer.cart.bonus(anchors)], items, found)
    return found


def _strongest(
    sources: Tensor, terms: list[ItemValues], items: Tensor, otherwise: Tensor
) -> Tensor:
    """Return which of [B, n] sources raised each item most. `terms` go source by source."""
    by_source, gains = (extent(sources, 0), 1, extent(sources, 1), -1), 0.0
    for part in terms:
        neighbours, values = (ops.reshape(x, by_source) for x in part)
        gains += ops.sum(ops.where(items[..., None, None] == neighbours, values, 0.0), axis=3)
    raised = ops.logical_and(ops.max(gains, axis=2) > 0, items != PADDING)
    return ops.where(raised, pick(sources, ops.argmax(gains, axis=2)), otherwise)
