"""The tensors that pass between the parts of a model.

R is the number of rows in a batch, L their length, and N the number of queries.
"""

from typing import Any, NotRequired, TypeAlias, TypedDict

from numpy.typing import NDArray

Tensor: TypeAlias = Any
Array: TypeAlias = NDArray[Any]


# Histories laid side by side in rows, and the places at which to predict:
#   items, intents   [R, L] And so is each of the model's `event_fields`.
#   positions        [R, L] How many slots to the left belong to the same history.
#   slots            [N] For each query, the flat index of its history's last item.
#   users            [N]
#   seeds            [R] The source of dropout. Training only.
Rows: TypeAlias = dict[str, Tensor]


class Query(TypedDict):
    """Encoded histories. A logit is the dot product of one of these with a table's row."""

    item: Tensor  # [N, D]
    intent: NotRequired[Tensor]  # [N, D] Only models with an intent head have it.


class Candidates(TypedDict):
    """Ids to score: [K] when every query shares them, else [N, K]."""

    ids: Tensor
    # The intent of each id, where the ids are items. Shared ids may have fewer: [G], which repeat.
    intents: NotRequired[Tensor]
    seen: NotRequired[Tensor]  # [N, K] The shared negatives that a query leaves out.
    corrections: NotRequired[Tensor]  # −log Q, for the sampled softmax.


class Task(TypedDict):
    """What one head should learn from a batch."""

    targets: Candidates  # [N, T]
    negatives: Candidates
    weights: Tensor  # [N, T] 0 for padding. They sum to 1 over all replicas.
