"""report.html: one page, with no script and nothing to fetch."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from pipeline.config import flatten
from pipeline.files import write_text
from pipeline.release.verdict import Verdict
from pipeline.report import wording
from pipeline.report.nights import NightRow, pooled_outcomes, to_the_minute
from pipeline.report.standing import Standing, position
from pipeline.runs.prepared import Prepared
from preprocessing.errors import InputError

if TYPE_CHECKING:
    import jinja2


def write_report(job: Prepared) -> None:
    """Write the page for a folder's data, and for its metrics, verdict and nights if it has any."""
    folder = job.folder
    try:
        metrics = job.metrics()
    except InputError:  # No model was trained on this dataset with these settings.
        metrics = None
    page = render(
        metrics=metrics.to_dict() if metrics else None,
        findings=folder.recall("findings") if metrics else None,
        summary=job.dataset.summary.to_dict(),
        verdict=Verdict.read(folder.verdict),
        nights=folder.recall("nights") or [],
        settings=flatten(job.config.section()),
        given=job.given,
    )
    write_text(folder.report, page)


def render(
    metrics: dict[str, Any] | None,
    findings: dict[str, Any] | None,
    nights: Sequence[dict[str, Any]],
    **facts: Any,
) -> str:
    template = _environment().get_template("report.html")
    return template.render(
        facts,
        metrics=metrics,
        findings=findings or {},
        standing=Standing.of(metrics) if metrics else None,
        nights=[NightRow.of(night) for night in nights],
        served=pooled_outcomes(nights),
        words=wording.PURCHASES if findings and findings.get("purchases") else wording.ANY_EVENTS,
    )


def _environment() -> "jinja2.Environment":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pipeline.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"ticks": ticks, "wording": wording}
    environment.filters |= {
        "count": "{:,.0f}".format,
        "metric": "{:.4f}".format,
        "lead": lambda value: f"{value:+.4f}".replace("-", "−"),
        "percent": "{:.1%}".format,
        "axis": lambda value: f"{value / 1000:g}k" if value >= 10_000 else f"{value:g}",
        "share": wording.share,
        "of_100": wording.of_100,
        "position": position,
        "minute": to_the_minute,
        "spaced": lambda name: name.replace("_", " "),
        "duration": lambda seconds: str(timedelta(seconds=round(seconds))),
        "time": lambda micros: f"{datetime.fromtimestamp(micros / 1e6, UTC):%Y-%m-%d %H:%M}",
    }
    return environment


def ticks(values: Sequence[float]) -> list[float]:
    """Return a few round numbers, evenly spaced, whose range holds the values."""
    low, high = min(values), max(values)
    rough = (high - low or abs(high) or 1) / 4
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first = math.floor(low / step)
    return [round(n * step, 12) for n in range(first, max(math.ceil(high / step), first + 1) + 1)]
