"""Where the model stands against the baselines, in the words of both the page and the console.

It reads metrics as plain data. The console imports it at start-up, so it imports nothing heavy.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

Position = Literal["ahead", "level", "behind", "unknown"]
MIN_USERS = 20  # With fewer, a bootstrap interval is too narrow, and no hit is no surprise.
_RELATIONS: dict[Position, str] = {"behind": "behind", "ahead": "ahead of", "level": "level with"}
_SLICES = {
    "short_history": "short histories",
    "long_history": "long histories",
    "head_item": "popular items",
    "tail_item": "less popular items",
    "new_item": "new items",
    "repeat": "repeats",
    "first_time": "first-time items",
}


def position(lead: Mapping[str, Any]) -> Position:
    """A lead or a loss is clear if its paired interval leaves out 0."""
    low, high = lead["interval"]
    return "ahead" if low > 0 else "behind" if high < 0 else "level"


@dataclass(frozen=True)
class Matchup:
    """The model against the best baseline, for one placement or one slice."""

    name: str
    users: int
    ndcg: float
    baseline: str
    baseline_ndcg: float
    lead: Mapping[str, Any]  # Its "mean" and "interval".

    @classmethod
    def of(cls, name: str, comparison: Mapping[str, Any]) -> Self:
        best = comparison["best_baseline"]
        own, rival = (comparison["ndcg@10"][ranker]["mean"] for ranker in ("model", best))
        return cls(name, comparison["users"], own, best, rival, comparison["lead"][best])

    @property
    def position(self) -> Position:
        return position(self.lead) if self.users >= MIN_USERS else "unknown"

    @property
    def has_no_hit(self) -> bool:
        return not self.ndcg and self.users >= MIN_USERS

    @property
    def quoted(self) -> str:
        """A placement's name, as it reads in a sentence."""
        return f'"{self.name}"'

    @property
    def subject(self) -> str:
        """A slice's name, as it reads in a sentence."""
        if self.name.startswith("type:"):
            return f"{self.name.removeprefix('type:')} events"
        return _SLICES.get(self.name, self.name)


@dataclass(frozen=True)
class Standing:
    placements: list[Matchup]
    slices: list[Matchup]  # Of `next`.

    @classmethod
    def of(cls, metrics: Mapping[str, Any]) -> Self:
        """Metrics of release 0.1.0, and those for a newer log, measure only `next`."""
        slices = dict(metrics["slices"].get("test", {}))
        kinds = {"next": slices.pop("all")} if slices else {}
        kinds |= {kind: own["comparison"] for kind, own in metrics.get("placements", {}).items()}
        return cls(_matchups(kinds), _matchups(slices))

    @property
    def headline(self) -> str:
        """Every placement's position, every clear loss, and whatever had no hit at all."""
        if not self.placements:
            return "There are no test events to compare the model and the baselines by."
        clauses: list[str] = []
        for found, relation in _RELATIONS.items():
            if kinds := [own.quoted for own in self.placements if own.position == found]:
                rival = "it" if clauses else "the best baseline"
                clauses.append(f"{relation} {rival} for {_listed(kinds)}")
        sentences = [f"The model is {_listed(clauses, ', and ')}."] if clauses else []
        if few := [own.quoted for own in self.placements if own.position == "unknown"]:
            sentences.append(f"There are too few test users to judge {_listed(few, ' or ')}.")
        faults = []
        if lost := [own.subject for own in self.slices if own.position == "behind"]:
            faults.append(f"is behind on {_listed(lost)}")
        if missed := [own.subject for own in self.slices if own.has_no_hit]:
            faults.append(f"has no hit on {_listed(missed, ' or ')}")
        if faults:
            sentences.append('Within "next", it ' + ", and ".join(faults) + ".")
        if empty := [own.quoted for own in self.placements if own.has_no_hit]:
            sentences.append(f"It has no hit for {_listed(empty, ' or ')}.")
        return " ".join(sentences)

    @property
    def advice(self) -> str:
        """What to make of a loss that is usual, or "" if there is none."""
        positions = {own.name: own.position for own in self.slices}
        if positions.get("first_time") != "behind" or "repeat" not in positions:
            return ""
        return (
            "A loss on first-time items is usual where users repeat, since their own items fill "
            'the list. To show them others, use the placement "discover".'
        )

    @property
    def overall(self) -> Position:
        """Behind if any placement is. Ahead if one is, and nothing is lost or without a hit."""
        positions = {own.position for own in self.placements}
        if "behind" in positions:
            return "behind"
        sound = not any(
            own.has_no_hit or own.position == "behind" for own in self.placements + self.slices
        )
        return "ahead" if sound and "ahead" in positions else "level"


def _matchups(comparisons: Mapping[str, Any]) -> list[Matchup]:
    return [Matchup.of(name, own) for name, own in comparisons.items() if own["best_baseline"]]


def _listed(words: Sequence[str], last: str = " and ") -> str:
    return last.join(filter(None, [", ".join(words[:-1]), words[-1]]))
