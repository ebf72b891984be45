"""What an export is built from. Importing this does not import TensorFlow."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

MODEL_NAME = "nextitem"


class ExportSettings(BaseModel):
    """The `export` section. docs/serving.md describes each key."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    k: int = Field(10, ge=1, le=1000)
    max_k: int = Field(1000, ge=1, le=100_000)
    search: Literal["auto", "exact", "fast"] = "auto"
    min_recall: float = Field(0.99, gt=0, le=1)
