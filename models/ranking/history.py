"""A batch of histories, in the one form that the networks and the features read."""

from collections.abc import Mapping

from keras import ops

from models.events import Events
from models.indexing import extent, pick, row_numbers, take
from models.layers.event_encoder import gap_buckets, previous
from models.types import Tensor

_SCATTER = (
    165_902_235  # Odd, and 2²⁸ over the golden ratio: it spreads neighbouring indices evenly.
)


def known_history(history: Mapping[str, Tensor], known_items: Tensor, ordered: bool) -> Events:
    """Return the events of known items, padded at the start, in at least one column.

    Each event gains its "gaps", and two ages: how many events ("ages") and how many steps
    ("step_ages") came in later steps. The order in which a basket's events came changes nothing.

    Args:
        history: [B, n] events, oldest first. Without "steps", equal times are one step.
        known_items: [items] Whether each is known.
        ordered: Whether events with equal times are separate steps instead.
    """
    padded = Events(history).map(lambda values: ops.pad(values, ((0, 0), (1, 0))))  # n may be 0.
    known = ops.cast(take(known_items, padded["items"]), "int32")
    length = ops.maximum(ops.max(ops.sum(known, axis=1)), 1)
    columns = known * ops.arange(extent(known, 1), dtype="int32")  # Column 0 is padding.
    columns = ops.flip(ops.top_k(columns, length)[0], axis=1)
    events = padded.map(lambda values: pick(values, columns))
    ages = ops.zeros_like(columns) + ops.arange(length - 1, -1, -1, dtype="int32")
    marks = events.get("steps", None if ordered else events.get("times"))
    if marks is None:
        events |= {"ages": ages, "step_ages": ages}
    else:
        events = _in_baskets(events, marks, ages)
    if "times" in events:
        events["gaps"] = gap_buckets(events["times"], previous(events["times"]))
    return events


def _in_baskets(events: Events, marks: Tensor, ages: Tensor) -> Events:
    """Make each run of equal `marks` but 0 a step, and put its events in a fixed order."""
    opens = ops.cast(ops.logical_or(marks != previous(marks), marks == 0), "int32")
    steps = ops.cumsum(opens, axis=1)
    step, item, kind = (ops.cast(x, "int64") for x in (steps, events["items"], events["types"]))
    # Readers of only the latest events see part of a wide basket, which the ids must not choose.
    item = item * _SCATTER % 2**28
    # A row has under 2²¹ steps, and a catalogue under 2²⁸ items and 2¹⁴ types.
    order = ops.top_k(-((step * 2**28 + item) * 2**14 + kind), extent(steps, 1))[1]
    baskets = steps - 1 + row_numbers(steps) * extent(steps, 1)
    newest = -ops.segment_max(-ops.ravel(ages), ops.ravel(baskets), ops.size(ages))
    events = events.map(lambda values: pick(values, order))
    events |= {
        "steps": steps,
        "ages": take(newest, baskets),
        "step_ages": steps[:, -1:] - steps,
    }
    return events
