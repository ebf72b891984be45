"""verdict.json: how a night ended, and what the gate found."""

from datetime import UTC, datetime
from typing import Any, Literal, Self

from pydantic import Field

from pipeline.evaluation.records import Comparison
from preprocessing.stored import Record, VersionedRecord

Refusal = Literal["quiet", "bad_data", "worse_model"]
Outcome = Literal["published", "unchanged", "failed", "running"] | Refusal
HEADLINES: dict[Outcome, str] = {
    "published": "Published",
    "unchanged": "Nothing to do: this model is live already",
    "quiet": "Not published: a quiet day, with too few new events",
    "bad_data": "Not published: bad data",
    "worse_model": "Not published: a worse model",
    "failed": "Not published: the command failed",
    "running": "Still running, or killed",
}


class Check(Record):
    name: str
    passed: bool
    text: str
    day: str | None = None  # The date that a check of the data is about.
    refusal: Refusal = "worse_model"  # What it means if it fails.


class Verdict(VersionedRecord):
    KIND, FORMAT_VERSION = "verdict", 2
    REMEDY = "Delete it, and publish again."

    outcome: Outcome
    time: str = ""  # In UTC.
    base_path: str
    live: int | None = None  # The version that was live when the night began.
    version: int | None = None  # The one that the model is, unless it was refused.
    model_key: str = ""  # Empty if no model was judged.
    data_through: str | None = None  # The time of the log's last event.
    checks: list[Check] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)  # What an operator should know, in sentences.
    figures: dict[str, float] = Field(default_factory=dict)  # docs/gate.md lists them.
    comparison: Comparison | None = None  # Its rankers may include "live" and "reference".

    @classmethod
    def migrate(cls, data: dict[str, Any], version: int) -> dict[str, Any]:
        if version == 1:
            data["outcome"] = "published" if data["version"] else "worse_model"
        return data

    @property
    def headline(self) -> str:
        return HEADLINES[self.outcome]

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if not check.passed]

    def ended(self, outcome: Outcome, **changes: Any) -> Self:
        """Return it with this outcome, and the present time."""
        now = datetime.now(UTC).isoformat(timespec="seconds")
        return self.replace(outcome=outcome, time=now, **changes)

    def to_dict(self) -> dict[str, Any]:
        """Every key is there, whatever the outcome."""
        return {"format_version": self.FORMAT_VERSION} | self.model_dump(mode="json", by_alias=True)
