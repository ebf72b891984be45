"""What a model is built from. Importing this does not import Keras."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from models.types import Array

PADDING = 0
UNKNOWN = 1
GAP_BUCKETS = 20  # Of the time between two events. The last starts at about four years.

Kind = Literal["next", "discover", "again", "cart", "similar", "trending"]  # Of a placement.
KINDS: tuple[Kind, ...] = get_args(Kind)

MODELS = {
    "cafe": "models.cafe:CaFe",
    "caser": "models.caser:Caser",
    "sasrec": "models.sasrec:SASRec",
}


LATER_SETTINGS = (
    "titles",
    "events",
    "ranker",
    "cosine_scale",
)  # Those that release 0.1.0 did not have.
# The settings that decide what the weights are, or mean.
STRUCTURE = (
    *("name", "preset", "loss", "width", "max_length", "blocks", "heads", "locality"),
    *("intent_blocks", "horizontal_filters", "vertical_filters", "cosine_scale"),
)


class Sizes(NamedTuple):
    """Rows of each table, the padding and unknown rows included."""

    users: int
    items: int
    intents: int
    # The name and the number of values of each attribute that adds to an item's vector.
    attributes: tuple[tuple[str, int], ...] = ()
    types: int = 1  # Of events, the unknown one included.
    words: tuple[int, int] = (0, 0)  # The rows of the table of words, and the words of one item.
    gaps: int = GAP_BUCKETS


class Cap(NamedTuple):
    """A list may hold `most` items of each group."""

    groups: Array  # [items] From 1. An item with 0 is in no group.
    most: int


class ItemRules(NamedTuple):
    """One placement's rules."""

    factors: Array | None = None  # [items] What each score is multiplied by. 0 rules an item out.
    caps: Mapping[str, Cap] = {}  # By the name of the column.

    @property
    def any(self) -> bool:
        return self.factors is not None or bool(self.caps)


class Placement(NamedTuple):
    kind: Kind
    rules: ItemRules = ItemRules()


class RankerWeights(BaseModel):
    """The ranker's one hidden layer. It adds `relu(Σ feature · hidden + bias) · output + shift`."""

    hidden: dict[str, list[float]]  # By the name of their feature.
    bias: list[float]
    output: list[float]
    shift: float = 0.0


class ModelSettings(BaseModel):
    """The `model` section. docs/configuration.md describes each key."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    name: str = "cafe"
    preset: Literal["default", "paper"] = "default"
    loss: Literal["sampled", "softmax", "binary"] = "sampled"
    width: int = Field(64, ge=1, le=4096)
    max_length: int = Field(50, ge=1)
    dropout: float = Field(0.5, ge=0, lt=1)

    attributes: bool = True
    blend: bool = True
    # The rules turn these on. They are off here, since a model of release 0.1.0 has none of them.
    titles: bool = False
    events: bool = False
    ranker: bool = False
    cosine_scale: float = Field(0.0, ge=0, le=100)  # 0 scores by the plain product.

    # SASRec and CaFe
    blocks: int = Field(2, ge=1, le=64)
    heads: int = Field(2, ge=1)
    locality: bool = True
    attention_dropout: float = Field(0.0, ge=0, lt=1)

    # CaFe
    intent_blocks: int = Field(1, ge=1, le=64)
    intent_weight: float = Field(0.1, ge=0)

    # Caser
    horizontal_filters: int = Field(16, ge=0)
    vertical_filters: int = Field(4, ge=0)
    targets: int = Field(1, ge=1)
    user_dropout: float = Field(0.5, ge=0, le=1)

    @field_validator("name")
    @classmethod
    def _registered(cls, name: str) -> str:
        if name not in MODELS:
            raise ValueError(f"use one of {', '.join(MODELS)}")
        return name

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.name != "caser" and self.width % self.heads and "heads" in self.model_fields_set:
            raise ValueError(f"model.heads ({self.heads}) must divide model.width ({self.width})")
        if not self.horizontal_filters + self.vertical_filters:
            raise ValueError("model.horizontal_filters and model.vertical_filters cannot both be 0")
        return self
