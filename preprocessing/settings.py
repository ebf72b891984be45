"""The settings that `prepare` reads."""

import codecs
import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictInt,
    model_validator,
)

_DAYS_IN = {"d": 1, "w": 7}
_LONGEST_SPAN_DAYS = 36_525


def _as_names(value: object) -> object:
    if isinstance(value, str):
        return [name.strip() for name in value.split(",")]
    return [str(name) for name in (value if isinstance(value, list | tuple) else [value])]


def _as_moment(value: object) -> object:
    # 20240131 is meant as a date, though it is also a valid number of seconds.
    if isinstance(value, int) and 1900_01_01 <= value <= 2099_12_31:
        return datetime.strptime(str(value), "%Y%m%d")
    return value.isoformat() if isinstance(value, date) else value


def _span_days(span: str) -> int:
    return int(span[:-1]) * _DAYS_IN[span[-1]]


def _as_moment_or_span(value: object) -> object:
    """What looks like a count with a unit must be a span, such as 180d. So must a count below 1."""
    text = str(value).strip().lower()
    if not re.fullmatch(r"[+-]?[\d.]+ *[a-z]+|0|-\d+", text):
        return _as_moment(value)
    if not re.fullmatch(r"[0-9]+[dw]", text) or not 0 < _span_days(text) <= _LONGEST_SPAN_DAYS:
        raise ValueError(
            "write a date, or a whole number of days or weeks to count back, such as 180d or 26w, "
            "from 1 day to 100 years"
        )
    return text


def _as_days(value: object) -> object:
    """Dates in order, each once. No dates are the same as no setting."""
    if isinstance(value, str):
        value = [part for part in value.split(",") if part.strip()]
    if value is None:
        return None
    days = value if isinstance(value, list | tuple | set) else [value]
    return sorted({_as_day(day) for day in days}) or None


def _as_day(value: object) -> date:
    text = str(value).strip()
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a date; write it like 2026-01-31") from None


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is not an encoding; try cp1252, latin-1 or utf-16") from None
    return codecs.lookup(name).name


def _known_zone(name: str) -> str:
    try:
        name == "UTC" or ZoneInfo(name)
    except (KeyError, OSError, ValueError):
        raise ValueError(f"{name!r} is not a time zone; write it like Europe/Paris") from None
    return name


def _as_delimiter(text: str) -> str:
    if not text or set(text) & set('"\r\n'):
        raise ValueError("a delimiter is one or more characters, and no quote or line break")
    return "\t" if text in ("\\t", "tab") else text


Column = Annotated[StrictInt, Field(ge=0)] | str | None
Days = Annotated[tuple[date, ...] | None, BeforeValidator(_as_days)]
Delimiter = Annotated[str, AfterValidator(_as_delimiter)]
Encoding = Annotated[str, AfterValidator(_known_encoding)]
Moment = Annotated[datetime, BeforeValidator(_as_moment)]
Span = Annotated[str, Field(pattern=r"^[0-9]+[dw]$")]
MomentOrSpan = Annotated[datetime | Span, BeforeValidator(_as_moment_or_span)]
Names = Annotated[tuple[str, ...], BeforeValidator(_as_names), Field(min_length=1)]


class Section(BaseModel):
    """A table of the configuration file. Unknown keys are refused."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Columns(Section):
    """Each is a name, a 0-based position in a file with no header, or "" for none."""

    user: Column = Field(default=None, description="Who acted.")
    item: Column = Field(default=None, description="What they acted on.")
    timestamp: Column = Field(default=None, description="When they acted.")
    order: Column = Field(
        default=None, description="Numbers that order events with equal times, or with no times."
    )
    event: Column = Field(
        default=None, description="The type of the event, such as view or purchase."
    )
    rating: Column = Field(default=None, description="The number that filter.min_rating tests.")
    intent: Column = Field(
        default=None, description="The item's category, in the catalogue or the log."
    )
    brand: Column = Field(
        default=None, description="The item's brand, in the catalogue or the log."
    )
    title: Column = Field(default=None, description="The item's name, in the catalogue or the log.")
    basket: Column = Field(default=None, description="The order or invoice that an event is in.")
    session: Column = Field(default=None, description="The visit that an event is in.")
    quantity: Column = Field(default=None, description="How many. A negative number is a return.")
    price: Column = Field(default=None, description="What the item cost in this event.")
    available: Column = Field(
        default=None, description="Whether the item may be recommended, in the catalogue."
    )
    product: Column = Field(
        default=None, description="The product that a variant belongs to, in the catalogue."
    )
    vector: Column = Field(
        default=None, description="The item's vector from a text or image model, in the catalogue."
    )
    catalogue_item: Column = Field(default=None, description="The item's id, in the catalogue.")


class Input(Section):
    """How the files are spelled."""

    delimiter: Delimiter | None = Field(
        default=None, description="Between fields. Detected if unset."
    )
    encoding: Encoding = Field(
        default="utf-8", description="The encoding of text with no byte-order mark."
    )
    catalogue_delimiter: Delimiter | None = Field(
        default=None, description="The catalogue's delimiter, where it differs from the log's."
    )
    catalogue_encoding: Encoding | None = Field(
        default=None, description="The catalogue's encoding, where it differs from the log's."
    )
    quoted_line_breaks: bool | None = Field(
        default=None, description="Whether a quoted field may span lines. Detected if unset."
    )
    catalogue_quoted_line_breaks: bool | None = Field(
        default=None, description="Whether a quoted field of the catalogue may span lines."
    )
    time_format: str | None = Field(
        default=None,
        description="s, ms, us, ns, excel, day-first, month-first, or a strptime pattern. "
        "Detected if unset.",
    )
    timezone: Annotated[str, AfterValidator(_known_zone)] = Field(
        default="UTC", description="The zone of times, and of dates in settings, that name none."
    )
    max_gap_years: float = Field(
        default=5,
        gt=0,
        description="Times that this many empty years part from the rest are rejected.",
    )
    max_hours_ahead: float = Field(
        default=24.0,
        ge=0,
        allow_inf_nan=False,
        description="Times more than this many hours after the present are rejected.",
    )
    intent_separator: str = Field(
        default="|",
        description='Parts several intents in one cell; the first is used. "" for none.',
    )
    max_rejected_share: float = Field(
        default=0.05, ge=0, le=1, description="Stop if a larger share of the rows is rejected."
    )

    @property
    def commas_may_part(self) -> bool:
        """A user who has changed the separator has said how categories are parted."""
        return self.intent_separator == "|"

    @property
    def zone(self) -> tzinfo:
        return UTC if self.timezone == "UTC" else ZoneInfo(self.timezone)

    def microseconds(self, moment: datetime) -> int:
        """A date from the settings as microseconds since the epoch."""
        if moment.tzinfo is None:
            moment = moment.replace(tzinfo=self.zone)
        return (moment - datetime(1970, 1, 1, tzinfo=UTC)) // datetime.resolution


class Filter(Section):
    """Which valid rows are kept."""

    events: Names | None = Field(default=None, description="The event types to keep. All if unset.")
    since: MomentOrSpan | None = Field(
        default=None, description="Keep events at or after this time, or of the last 180d or 26w."
    )
    until: Moment | None = Field(default=None, description="Keep events before this time.")
    skip_days: Days = Field(default=None, description="Dates whose rows are all left out.")
    min_rating: float | None = Field(default=None, description="Keep events rated at least this.")
    drop_duplicates: bool = Field(
        default=True,
        description="Keep one of the rows that agree in user, item, time, order and type.",
    )
    max_user_events: int = Field(
        default=10_000, ge=1, description="Keep only this many of a user's newest events."
    )
    min_user_events: int = Field(default=1, ge=1, description="Drop users with fewer events.")
    min_item_events: int = Field(default=1, ge=1, description="Drop items with fewer events.")


class EventSettings(Section):
    """What the types of event mean."""

    negative: Names | None = Field(
        default=None, description="Types that are never targets, beside the usual names."
    )
    targets: Names | None = Field(
        default=None, description="The types to predict. All the others if unset."
    )


class Split(Section):
    """Which events are held out."""

    method: Literal["time", "leave-one-out", "ratio"] = Field(
        default="time",
        description="By global time, each user's last two events, or 70/10/20 per user.",
    )
    validation_start: Moment | None = Field(
        default=None, description="When validation starts. The 80% quantile of time if unset."
    )
    test_start: Moment | None = Field(
        default=None, description="When the test period starts. The 90% quantile of time if unset."
    )
    after: Moment | None = Field(
        default=None,
        description="Hold out only later events, and at most two thirds of them. "
        "`--warm-start` and `--publish` set it.",
    )

    @model_validator(mode="after")
    def _dates_need_time(self) -> Self:
        if self.method != "time" and (self.validation_start or self.test_start or self.after):
            raise ValueError("dates in the split settings need split.method=time")
        return self


class WindowSettings(Section):
    """How histories are cut into training records."""

    length: int = Field(default=200, ge=1, description="Context positions that one window trains.")
    overlap: int = Field(
        default=15, ge=0, description="Earlier items repeated at a window's start."
    )
    lookahead: int = Field(default=2, ge=0, description="Later targets repeated at a window's end.")


class Settings(Section):
    """Everything that decides the dataset, apart from the files."""

    columns: Columns = Field(default_factory=Columns, description="Which column holds what.")
    input: Input = Field(default_factory=Input, description="How the files are spelled.")
    filter: Filter = Field(default_factory=Filter, description="Which rows are kept.")
    events: EventSettings = Field(default_factory=EventSettings, description="What types mean.")
    split: Split = Field(default_factory=Split, description="Which events are held out.")
    windows: WindowSettings = Field(
        default_factory=WindowSettings, description="How histories are cut."
    )

    def since_microseconds(self, now: datetime | None = None) -> int | None:
        """`filter.since` as microseconds since the epoch.

        A span counts back in calendar days from `filter.until`, or else from the start of the day
        that holds `now`, which is the present by default.
        """
        since, end, zone = self.filter.since, self.filter.until, self.input.zone
        if isinstance(since, str):
            if end is None:
                end = datetime.combine((now or datetime.now(UTC)).astimezone(zone).date(), time())
            since = (end.astimezone(zone) if end.tzinfo else end) - timedelta(_span_days(since))
        return None if since is None else self.input.microseconds(since)
