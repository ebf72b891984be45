"""Failures that are not bad input."""

from typing import Any


class RefusedError(Exception):
    """The publishing gate kept a model from going live. The live version is as it was.

    `verdict` is what verdict.json holds. The refusal of a refresh has none.
    """

    def __init__(
        self, *reasons: str, headline: str = "Not published", verdict: dict[str, Any] | None = None
    ) -> None:
        super().__init__(*reasons)
        self.reasons, self.headline, self.verdict = reasons, headline, verdict

    def __str__(self) -> str:
        lines = "".join(f"\n- {reason}" for reason in self.reasons)
        return f"{self.headline}. The live version is as it was.{lines}"


class StorageError(OSError):
    """A disk is full, or may not be written."""
