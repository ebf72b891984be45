"""Failures that are not bad input."""


class RefusedError(Exception):
    """The publishing gate kept a model from going live. The live version is as it was."""

    def __init__(self, *reasons: str) -> None:
        super().__init__(*reasons)
        self.reasons = reasons

    def __str__(self) -> str:
        lines = "".join(f"\n- {reason}" for reason in self.reasons)
        return f"Not published, and the base path is as it was:{lines}"


class StorageError(OSError):
    """A disk is full, or may not be written."""
