"""A REST client for TF Serving or `nextitem serve`. It does not import TensorFlow."""

from collections.abc import Iterator, Mapping, Sequence, Sized
from datetime import datetime
from numbers import Real
from typing import Any

import orjson
import urllib3

from serving.errors import ServingError
from serving.settings import MAX_IDS, MAX_REQUEST_BYTES, MODEL_NAME

Row = dict[str, Any]
Ids = Sequence[str]
Time = float | datetime | None

_SINGLE = ("name", "user", "item", "k")
# These have a value for each event of `history`.
_PER_EVENT = ("types", "times")
# As seconds, this is the year 5138. As milliseconds, it is 1973.
_MAX_SECONDS = 10**11


class Client:
    """Sends any number of rows, with lists of any lengths. Threads may share one client.

    Args:
        url: The server's REST address.
        batch_size: The most rows in one request.
        timeout: The seconds to wait for each request.
    """

    def __init__(
        self, url: str = "http://127.0.0.1:8501", *, batch_size: int = 32, timeout: float = 30.0
    ) -> None:
        if batch_size < 1:
            raise ServingError("batch_size must be 1 or more.")
        self._url = f"{url.rstrip('/')}/v1/models/{MODEL_NAME}:predict"
        self._batch_size = batch_size
        self._pool = urllib3.PoolManager(maxsize=32, timeout=timeout, retries=False)

    def recommend(
        self,
        histories: Sequence[Ids],
        *,
        users: Ids | None = None,
        k: int = 10,
        exclude: Ids = (),
        allow_items: Ids | None = None,
        allow_intents: Ids | None = None,
    ) -> list[Row]:
        """Return `items`, `scores`, `intents` and `fallback` for each history, oldest item first.

        Args:
            histories: Lists of item ids.
            users: A user id for each history. Only Caser reads them.
            k: The length of each list.
            exclude: Items to leave out. Like the other filters, it applies to every history.
            allow_items: The only items that may be recommended. An empty list allows nothing.
            allow_intents: The same for intents.
        """
        users = _users(users, histories)
        shared: Row = {"k": k, "exclude": exclude}
        for name, allowed in (("allow_items", allow_items), ("allow_intents", allow_intents)):
            shared[name] = () if allowed is None else allowed
            if allowed is not None and not any(allowed):
                shared["k"] = 0  # To the server, an empty list means no filter.
        rows = [{"user": u, "history": h, **shared} for u, h in zip(users, histories, strict=True)]
        return self.predict("recommend", rows)

    def placement(
        self,
        name: str,
        histories: Sequence[Ids] | None = None,
        *,
        users: Ids | None = None,
        types: Sequence[Sequence[str]] | None = None,
        times: Sequence[Sequence[Time]] | None = None,
        anchors: Sequence[Ids] | None = None,
        k: int = 10,
        exclude: Ids = (),
    ) -> list[Row]:
        """Return `items`, `scores`, `intents`, `because`, `fallback` and `model` for each history.

        Args:
            name: A placement of the export, such as "next".
            histories: Lists of item ids, oldest first. By default, each is empty.
            users: A user id for each history. An export that stores histories adds theirs.
            types: For each history, the type of each event, or "" where it is unknown.
            times: For each history, the time of each event: epoch seconds, or a datetime with a
                time zone, or 0 or None where it is unknown. Equal times are one basket.
            anchors: For each history, the cart's items, or the item on the page.
            k: The length of each list.
            exclude: Items to leave out of every list.
        """
        if not isinstance(name, str):
            raise ServingError('The first argument must be a placement\'s name, such as "next".')
        if histories is None:
            histories = [()] * len(next((x for x in (users, anchors) if x is not None), [None]))
        columns: dict[str, Sequence[Any]] = {
            "user": _users(users, histories),
            "history": _lists("histories", histories, histories),
            "types": _lists("types", types, histories),
            "times": [list(map(_seconds, row)) for row in _lists("times", times, histories)],
            "anchors": _lists("anchors", anchors, histories),
        }
        shared = {"name": name, "k": k, "exclude": exclude}
        rows = [shared | {key: columns[key][n] for key in columns} for n in range(len(histories))]
        return self.predict("placement", rows)

    def predict(self, signature: str, rows: Sequence[Mapping[str, Any]]) -> list[Row]:
        """Call any signature. Each row has every input, and each answer comes without padding."""
        if any(row.keys() != rows[0].keys() for row in rows):
            raise ServingError("Every row needs the same inputs.")
        return [
            answer
            for start in range(0, len(rows), self._batch_size)
            for answer in self._send(signature, rows[start : start + self._batch_size])
        ]

    def _send(self, signature: str, rows: Sequence[Mapping[str, Any]]) -> Iterator[Row]:
        inputs = {name: _column(name, rows) for name in rows[0]}
        request = {"signature_name": signature, "inputs": inputs}
        body = orjson.dumps(request, option=orjson.OPT_SERIALIZE_NUMPY)
        widest = max((len(v[0]) for name, v in inputs.items() if name not in _SINGLE), default=0)
        if len(rows) > 1 and (len(body) > MAX_REQUEST_BYTES or widest * len(rows) > MAX_IDS):
            yield from self._send(signature, rows[: len(rows) // 2])
            yield from self._send(signature, rows[len(rows) // 2 :])
            return
        outputs = self._post(body)
        for number, row in enumerate(rows):
            if signature == "placement" and not outputs["model"][number]:
                raise ServingError(
                    f"The served model has no placement {row['name']!r}. Its names are under "
                    "`placements` in the export's assets.extra/manifest.json."
                )
            yield _trimmed(row, {name: values[number] for name, values in outputs.items()})

    def _post(self, body: bytes) -> Row:
        try:
            response = self._pool.request("POST", self._url, body=body)
        except urllib3.exceptions.HTTPError as error:
            raise ConnectionError(f"No answer from {self._url}: {error}") from None
        if response.status != 200:
            kind = ServingError if 400 <= response.status < 500 else ConnectionError
            raise kind(f"{response.status}: {response.data[:1000].decode(errors='replace')}")
        return orjson.loads(response.data)["outputs"]


def _users(users: Ids | None, histories: Sequence[Ids]) -> Ids:
    if users is None:
        return [""] * len(histories)
    if isinstance(users, str) or len(users) != len(histories):
        raise ServingError("users must be a list with one id for each history.")
    return users


def _lists(name: str, lists: Sequence[Any] | None, histories: Sequence[Ids]) -> Sequence[Any]:
    """Check an argument that has a list for each history. If it is None, each list is empty."""
    if lists is None:
        return [()] * len(histories)
    if not _is_list(lists) or len(lists) != len(histories) or not all(map(_is_list, lists)):
        raise ServingError(f"{name} must be a list of lists, one for each history.")
    for number, (values, history) in enumerate(zip(lists, histories, strict=True)):
        if name in _PER_EVENT and len(values) != len(history):
            raise ServingError(
                f"{name}[{number}] has the length {len(values)}, but its history has "
                f"{len(history)}. Give one value for each event."
            )
    return lists


def _is_list(value: object) -> bool:
    return isinstance(value, Sized) and not isinstance(value, str | bytes)


def _seconds(time: object) -> int:
    """Return a time as whole seconds since the epoch."""
    if time is None:
        return 0
    if isinstance(time, datetime) and time.tzinfo:
        time = time.timestamp()
    if isinstance(time, bool) or not isinstance(time, Real) or not float(time) >= 0:
        raise ServingError(
            f"times holds {time!r:.60}. Give seconds since 1970, a datetime with a time zone, or "
            "0 for an unknown time."
        )
    if float(time) >= _MAX_SECONDS:
        raise ServingError(
            f"times holds {time}, which looks like milliseconds or a finer unit. Give seconds: "
            "divide milliseconds by 1000."
        )
    return int(float(time))


def _column(name: str, rows: Sequence[Mapping[str, Any]]) -> list[Any]:
    values = [row[name] for row in rows]
    if name in _SINGLE:
        return values
    if any(isinstance(value, str) for value in values):
        raise ServingError(f"Each {name} must be a list of ids, not one string.")
    histories = [row.get("history", ()) for row in rows] if name in _PER_EVENT else []
    width, padding = max(map(len, values + histories)), 0 if name == "times" else ""
    # A server that merges requests pads them with their first element, so that must be padding.
    # It fails the whole batch if one of them has no columns where another has some.
    return [[padding, *value] + [padding] * (width - len(value)) for value in values]


def _trimmed(row: Mapping[str, Any], answer: Row) -> Row:
    if "candidates" in row:
        kept = slice(1, 1 + len(row["candidates"]))
    else:
        kept = slice(sum(map(bool, answer["items" if "items" in answer else "intents"])))
    return {key: value[kept] if isinstance(value, list) else value for key, value in answer.items()}
