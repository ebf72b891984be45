"""A night's verdict as one row, for the page's trend and for `nextitem status`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

DAYS_NAMED = 3  # For one failed check.
POOLED_NIGHTS = 14


@dataclass(frozen=True)
class NightRow:
    time: str  # To the minute, in UTC.
    outcome: str
    version: int | None
    data_through: str  # A date, or "".
    new_events: float | None
    live_ndcg: float | None
    failures: list[str]  # Each failed check's name, with its days.

    @classmethod
    def of(cls, verdict: Mapping[str, Any]) -> Self:
        days: dict[str, list[str]] = {}
        for check in verdict["checks"]:
            if not check["passed"]:
                days.setdefault(check["name"], []).extend(filter(None, [check.get("day")]))
        return cls(
            time=to_the_minute(verdict["time"]),
            outcome=verdict["outcome"],
            version=verdict["version"],
            data_through=(verdict["data_through"] or "")[:10],
            new_events=verdict["figures"].get("new_events"),
            live_ndcg=verdict["figures"].get("live_ndcg@10"),
            failures=[_with_days(name, own) for name, own in days.items()],
        )

    @property
    def day(self) -> str:
        """The date that the night is about."""
        return self.data_through or self.time[:10]


def to_the_minute(time: str | None) -> str:
    """Shorten an ISO 8601 time."""
    return (time or "")[:16].replace("T", " ")


def _with_days(name: str, days: list[str]) -> str:
    more = f" and {len(days) - DAYS_NAMED} more" if len(days) > DAYS_NAMED else ""
    return f"{name} {', '.join(days[:DAYS_NAMED])}{more}".rstrip()


def pooled_outcomes(nights: Sequence[Mapping[str, Any]]) -> dict[str, float] | None:
    """Return the live versions' shares over the last published nights, weighed by their users.

    A refused night's events are asked about again on the next.
    """
    published = (night["figures"] for night in nights if night["outcome"] == "published")
    if not (last := [own for own in published if "live_served" in own][-POOLED_NIGHTS:]):
        return None
    users = sum(own["new_users"] for own in last)
    shares = {
        name: sum(own[name] * own["new_users"] for own in last) / users
        for name in ("live_served", "popular_served", "live_revenue", "popular_revenue")
        if all(name in own for own in last)
    }
    return shares | {"users": users, "nights": len(last)}
