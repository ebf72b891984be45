"""What an export is built from. Importing this does not import TensorFlow."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from models.settings import Kind

MODEL_NAME = "nextitem"
NEXT = "next"  # The placement that answers with the likeliest next items.
PLAIN_NEXT = "next/plain"  # The same without its rules, as the gate and `evaluate` ask.
MAX_IDS = 2**20  # In one input of one request, padding included. It bounds a request's memory.
MAX_REQUEST_BYTES = 4 * 2**20  # gRPC's default limit on a message.
MIN_ITEMS_FOR_FAST_SEARCH = 100_000  # Below this, exact search takes only a few milliseconds.


def max_rows(numbers_in_row: int) -> int:
    """Return the most rows in one request, which bounds how long it takes."""
    return max(1, min(1024, 2**28 // numbers_in_row))


class ExportSettings(BaseModel):
    """The `export` section. docs/serving.md describes each key."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    k: int = Field(10, ge=1, le=1000)
    max_k: int = Field(1000, ge=1, le=100_000)
    search: Literal["auto", "exact", "fast"] = "auto"
    min_recall: float = Field(0.99, gt=0, le=1)
    store_histories: bool = False


class Boost(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    where: str
    factor: float = Field(ge=1e-6, le=1e6)


class PlacementSettings(BaseModel):
    """One table of the `placements` section. docs/placements.md describes each key."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    kind: Kind
    where: str | None = None
    max_per: dict[str, PositiveInt] = Field(default_factory=dict)
    boost: tuple[Boost, ...] = ()
