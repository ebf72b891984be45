"""Rows with no user: whose they are, and which user ids only say that there is none."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preprocessing.arrays import Array, changes, constant, hash_text, mix, runs, to_numpy
from preprocessing.logs.columns import Mapping
from preprocessing.logs.values import is_missing

# Real ids are trimmed, so none can equal an anonymous id, which starts with this.
_ANONYMOUS = " "
# A session comes first, since it holds the views that led to its order too.
_STAND_INS = ("session", "basket")

# A system that counts its users may well give one of these to a real user.
_NUMBERS = (*("0" * n for n in range(1, 13)), *("9" * n for n in range(4, 13)))
_WORDS = tuple(
    spelling(word)
    for word in (
        *("-1", "-999", "00000000-0000-0000-0000-000000000000", "false", "not set", "(none)"),
        *("guest", "(guest)", "guest user", "guest_user", "guest customer", "gast", "visitor"),
        *("anonymous", "anonymous user", "anonymous_user", "anon", "unknown", "(unknown)"),
        *("walk-in", "walk in", "walkin", "walk-in customer", "unregistered", "deleted"),
        *("[deleted]", "redacted", "null"),
    )
    for spelling in (str.lower, str.upper, str.title, str.capitalize)
)
# A visit is counted by this many bits of its hash, so that a crowd needs little memory.
_VISIT_BITS = 16


def owner_roles(columns: Collection[str]) -> list[str]:
    """The roles that can say whose a row is, best first. Ids of the first are used as they are."""
    return [role for role in ("user", *_STAND_INS) if role in columns]


def name_users(columns: dict[str, pa.Array], crowds: Collection[str]) -> pa.Array:
    """Each row's user, or else an anonymous id made of its session or order, or else ""."""
    role, *stand_ins = owner_roles(columns)
    users = columns[role]
    if crowds:
        users = pc.if_else(pc.is_in(users, pa.array(list(crowds))), "", users)
    for role in stand_ins:
        anonymous = pc.binary_join_element_wise(f"{_ANONYMOUS}{role} ", columns[role], "")
        users = pc.if_else(is_missing(users) & names_one(columns[role]), anonymous, users)
    return users


def names_one(ids: pa.Array) -> Array:
    """Whether each id names an order or a session, and is not a way to write "none"."""
    return ~is_missing(ids) & ~to_numpy(pc.is_in(ids, constant(_WORDS)))


def is_anonymous(user_ids: pa.Array, columns: Mapping) -> Array:
    return to_numpy(pc.starts_with(user_ids, _ANONYMOUS)) | ("user" not in columns)


def has_stand_in(columns: Collection[str]) -> bool:
    return any(role in columns for role in _STAND_INS)


def hash_visits(columns: dict[str, pa.Array], times: Array) -> Array:
    """A number for each row's visit: its session, or else its order, or else its time."""
    visits = times.view(np.uint64)
    for role in reversed(_STAND_INS):
        if role in columns:
            visits = np.where(names_one(columns[role]), hash_text(columns[role]), visits)
    return visits


def find_placeholders(columns: dict[str, pa.Array]) -> set[str]:
    """Those of the rows' user ids that shops write in place of a user."""
    users = columns[owner_roles(columns)[0]]
    return set(users.filter(pc.is_in(users, constant(_NUMBERS + _WORDS))).unique().to_pylist())


def find_crowds(
    placeholders: set[str], shards: Iterable[Iterator[pa.Table]], columns: Mapping
) -> set[str]:
    """The placeholders that have more visits than one person would, judging by the other users.

    Args:
        placeholders: The ids to judge.
        shards: All events, in groups of tables. Each user's events are in one group.
        columns: The log's columns.
    """
    names = sorted(placeholders)
    hashes = hash_text(pa.array(names)) >> _VISIT_BITS
    own = np.zeros(len(names), np.int64)
    users_by_visits: Counter[int] = Counter()
    for tables in shards:
        users, visits = _count_visits(tables)
        own += [visits[users == user].sum() for user in hashes]
        users_by_visits.update(visits[~np.isin(users, hashes)].tolist())
    return {
        name
        for name, visits in zip(names, own.tolist(), strict=True)
        if _is_crowd(name, visits, users_by_visits, has_stand_in(columns))
    }


def _is_crowd(name: str, visits: int, others: Counter[int], has_orders: bool) -> bool:
    if not has_orders:
        # A crowd's rows would be rejected, so it must be far busier than every other user.
        return bool(others) and visits >= 20 and visits > 3 * max(others)
    # Here a wrong verdict only parts one user's orders. Quantiles ignore robots and resellers.
    if name in _NUMBERS:
        return visits >= 6 and visits > 2 * _quantile(others, 0.99)
    return visits >= 2 and visits > _quantile(others, 0.9)


def _quantile(counts: Counter[int], share: float) -> int:
    if not counts:
        return 0
    return int(np.quantile([*counts], share, weights=[*counts.values()], method="inverted_cdf"))


def _count_visits(tables: Iterator[pa.Table]) -> tuple[Array, Array]:
    """The leading bits of each named user's hash, and the number of their distinct visits."""
    held: list[Array] = [np.zeros(0, np.uint64)]
    for table in tables:
        column = next(name for name in ("visit", "order", "time") if name in table.column_names)
        users = hash_text(table["user"]) >> _VISIT_BITS << _VISIT_BITS
        pairs = users | mix(to_numpy(table[column])) >> (64 - _VISIT_BITS)
        held.append(pairs[~to_numpy(pc.starts_with(table["user"], _ANONYMOUS))])
        if sum(map(len, held)) > 4 * len(held[0]):
            held = [_distinct(held)]
    users = _distinct(held) >> _VISIT_BITS
    starts, visits = runs(users)
    return users[starts], visits


def _distinct(parts: list[Array]) -> Array:
    values = np.sort(np.concatenate(parts))
    return values[changes(values)]
