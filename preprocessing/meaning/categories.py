"""From a cell of categories to one intent: the first of a list, and a useful level of a path."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from preprocessing.arrays import encode
from preprocessing.logs.fields import as_labels
from preprocessing.logs.values import is_missing

# WooCommerce writes a comma that is part of a name as `\,`.
_COMMA = re.compile(r"(?<!\\),\s*")
_ARROW = re.compile(r"\s*(?:-?>+|&gt;|»|\u203a)\s*")
_SLASH, _POINT = re.compile(r"(?<=[^/])\s*/\s*(?=.)"), re.compile(r"\.(?=\S)")
# An intent with fewer items than this, on average, says little that the item's id does not.
_ITEMS_PER_INTENT = 5


class CategoryCut(NamedTuple):
    """How a label becomes an intent."""

    commas_part: bool
    # What parts the levels of a path, and how many levels are kept.
    separator: re.Pattern[str] | None = None
    depth: int = 1

    def intent(self, label: str) -> str:
        if self.commas_part:
            label = (_COMMA.split(label)[0] or label).replace("\\,", ",").strip()
        return _levels(label, self.separator)[: self.depth][-1] if self.separator else label


def first_labels(text: pa.Array, separator: str) -> pa.Array:
    """The first label in each cell, or null."""
    codes, distinct = encode(text)
    if separator:
        first = pc.list_element(pc.split_pattern(distinct, separator, max_splits=1), 0)
        distinct = pc.utf8_trim_whitespace(first)
    return pc.if_else(is_missing(distinct), None, as_labels(distinct)).take(codes)


def choose_intents(items_by_label: dict[str, int], commas_may_part: bool) -> dict[str, str]:
    """The intent for each label. Commas, slashes and points are judged over all the labels."""
    commas_part = commas_may_part and _commas_part_categories(list(items_by_label))
    categories = {label: CategoryCut(commas_part).intent(label) for label in items_by_label}
    if not (separator := _path_separator(set(categories.values()))):
        return categories
    paths = [_levels(categories[label], separator) for label, n in items_by_label.items() if n]
    cut = CategoryCut(commas_part, separator, _useful_depth(paths, sum(items_by_label.values())))
    return {label: cut.intent(label) for label in items_by_label}


def match_intents(
    items: Counter[tuple[str, str]], known: set[str], commas_may_part: bool
) -> dict[str, str]:
    """The intent for each label, cut as the `known` intents of a dataset were.

    A dataset does not keep its cut, so this is the one that leaves most items in their intents.

    Args:
        items: The number of items for each label and intent in the dataset, which may be "".
        known: The dataset's intents.
        commas_may_part: As for `choose_intents`.
    """
    labels = Counter(label for label, _ in items.elements())

    def unmoved(cut: CategoryCut) -> int:
        return sum(count for (label, old), count in items.items() if cut.intent(label) == old)

    cut = max(_possible_cuts(set(labels), known, commas_may_part), key=unmoved)
    intents = {label: cut.intent(label) for label in labels}
    if known.isdisjoint(intents.values()) and not _path_separator(known):
        # The dataset had no categories, or other ones, so it has no level to keep.
        return choose_intents(labels, commas_may_part)
    return intents


def _possible_cuts(
    labels: set[str], known: set[str], commas_may_part: bool
) -> Iterator[CategoryCut]:
    """The cuts that could have given the `known` intents, the likeliest first."""
    likely = commas_may_part and _commas_part_categories(list(labels | known))
    for commas_part in (likely, not likely) if commas_may_part else (False,):
        categories = set(map(CategoryCut(commas_part).intent, labels))
        first = _path_separator(known) or _path_separator(categories)
        for separator in dict.fromkeys([first, None, _ARROW, _SLASH, _POINT]):
            depths = [len(_levels(intent, separator)) for intent in known] if separator else []
            yield CategoryCut(commas_part, separator, max(depths, default=1))


def _commas_part_categories(labels: list[str]) -> bool:
    """True for `Mugs, Sale`, whose parts occur elsewhere too; not for `Creams, Gels & Lotions`."""
    lists = [parts for label in labels if len(parts := _COMMA.split(label)) > 1]
    alone = set(labels)
    later_parts = Counter(part for parts in lists for part in parts[1:])

    def is_list(parts: list[str]) -> bool:
        roots = [_ARROW.split(part)[0].split("/")[0] for part in parts]
        recurs = any(later_parts[part] > 1 for part in parts)
        return recurs or len(set(roots)) < len(roots) or not alone.isdisjoint(parts)

    return 2 * sum(map(is_list, lists)) > len(lists)


def _path_separator(labels: set[str]) -> re.Pattern[str] | None:
    """A name such as `Sugars/Sweeteners` is no path: most paths have levels, and share roots."""
    if any(map(_ARROW.search, labels)):
        return _ARROW
    for separator in (_SLASH, _POINT):
        roots = [separator.split(label)[0] for label in labels if separator.search(label)]
        if 2 * len(roots) > len(labels) and len(set(roots)) < len(roots):
            return separator
    return None


def _levels(path: str, separator: re.Pattern[str]) -> list[str]:
    """`a.b.c` gives `a`, `a.b` and `a.b.c`."""
    return [*(path[: found.start()] for found in separator.finditer(path, 1)), path]


def _useful_depth(paths: list[list[str]], items: int) -> int:
    """The deepest level whose intents have several items each, if that leaves some choice."""

    def intents(depth: int) -> int:
        return len({levels[:depth][-1] for levels in paths})

    depth = max(map(len, paths), default=1)
    while depth > 1 and items < _ITEMS_PER_INTENT * intents(depth):
        # Two intents are better only than a level at which most items have their own.
        fewest = 2 if items < 1.5 * intents(depth) else 3
        if intents(depth - 1) < fewest:
            break
        depth -= 1
    return depth
