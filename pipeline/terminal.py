"""What the user reads: progress and notes on standard error, and results on standard output."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import Progress, TextColumn
from rich.table import Table
from rich.text import Text

from pipeline.report.nights import NightRow, to_the_minute
from pipeline.report.standing import Standing

_LOG_INTERVAL = 15.0  # Seconds between lines of progress where there is no terminal.
HEADLINE_METRICS = ("hr@10", "ndcg@10", "mrr@10", "map", "coverage@10")
NIGHTS_SHOWN = 14


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextlib.contextmanager
def progress(title: str) -> Iterator[Callable[[int, int, str], None]]:
    """Yield `update(done, total, note)`: a bar on a terminal, else a line now and then."""
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), TextColumn("{task.fields[note]}", markup=False)
    with Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task(title, total=None, note="")
        shown = time.monotonic()

        def update(done: int, total: int, note: str) -> None:
            nonlocal shown
            bar.update(task, completed=done, total=total, note=note)
            if bar.disable and time.monotonic() - shown > _LOG_INTERVAL:
                shown, seconds = time.monotonic(), bar.tasks[0].time_remaining
                left = f", {timedelta(seconds=seconds)} left" if seconds else ""
                say(f"{title}: {done / total:.0%}{left}. {note}".rstrip())

        yield update


def show_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A cell that is a list has a line for each of its parts."""
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    console = Console(highlight=False)
    console.print(Text(_printable(title), style="bold"))
    console.print(table)


def show_metrics(metrics: dict[str, Any]) -> None:
    """The headline comes last, where it stays in view."""
    if not metrics["test"]:
        print("No test event has an earlier event of the same user, so there are no test metrics.")
        return
    names = {"model": f"model ({metrics['training']['model']})"}
    shown = [metric for metric in HEADLINE_METRICS if metric in metrics["test"]["model"]]
    show_table(
        f"Test metrics, {metrics['protocol']['test']['users_scored']:,} users",
        ["", *shown],
        (
            [names.get(name, name), *(f"{values[metric]:.4f}" for metric in shown)]
            for name, values in metrics["test"].items()
        ),
    )
    if (standing := Standing.of(metrics)).placements:
        _show_standing(standing)


def _show_standing(standing: Standing) -> None:
    rows = []
    for own in standing.placements:
        lead = "{:+.4f} to {:+.4f}".format(*own.lead["interval"])
        rival = f"{own.baseline_ndcg:.4f} {own.baseline}"
        rows.append([own.name, f"{own.users:,}", f"{own.ndcg:.4f}", rival, lead, own.position])
    header = ["", "users", "model", "best baseline", "lead, 95% interval", "verdict"]
    show_table("NDCG@10 of each placement, on its own question", header, rows)
    for sentences in filter(None, [standing.headline, standing.advice]):
        print(_printable(sentences))
    print()


def show_verdict(verdict: dict[str, Any]) -> None:
    """For a night that was not refused."""
    if verdict["outcome"] == "unchanged":
        print("Nothing to do: version {version} is live already in {base_path}.".format(**verdict))
    else:
        print("Published: version {version} is live in {base_path}.".format(**verdict))
    for note in verdict["notes"]:
        print(_printable(note))


def show_status(status: dict[str, Any]) -> None:
    if status["live"] is None:
        print("No version is live in {base_path}.\n".format(**status))
    else:
        print("Version {live} is live in {base_path}.\n".format(**status))
    if status["versions"]:
        rows = [_version_row(version, status) for version in status["versions"]]
        show_table("Versions", ["version", "published (UTC)", "data through", ""], rows)
    if not (nights := status["nights"]):
        print("No night is on record.")
        return
    cut = f"The last {NIGHTS_SHOWN} of {len(nights)} nights"
    show_table(
        cut if len(nights) > NIGHTS_SHOWN else "Nights",
        ["time (UTC)", "outcome", "version", "data\nthrough", "new\nevents", "live\nNDCG"],
        (_night_row(NightRow.of(night)) for night in nights[-NIGHTS_SHOWN:]),
    )


def _version_row(version: dict[str, Any], status: dict[str, Any]) -> list[object]:
    remarks = [role for role in ("live", "reference") if status[role] == version["version"]]
    if version["restores"]:
        remarks.append(f"a copy of {version['restores']}")
    if version["refreshed"]:
        remarks.append("refreshed")
    times = (to_the_minute(version[key]) for key in ("published", "data_through"))
    return [version["version"], *times, ", ".join(remarks)]


def _night_row(night: NightRow) -> list[object]:
    """Failed checks stand under the outcome, so that the table fits 80 columns."""
    return [
        night.time,
        [night.outcome.replace("_", " "), *(f" {failure}" for failure in night.failures)],
        night.version,
        night.data_through,
        None if night.new_events is None else f"{night.new_events:,.0f}",
        None if night.live_ndcg is None else f"{night.live_ndcg:.4f}",
    ]


def show_refresh(done: dict[str, Any]) -> None:
    print(
        "{export} can recommend {items:,} items. Since training, {added:,} were added to the "
        "catalogue and {withdrawn:,} withdrawn.".format(**done)
    )
    if done["version"]:
        print("Version {version} is live in {base_path}.".format(**done))


def show_recommendations(answer: dict[str, Any], title: str = "Recommended") -> None:
    columns = {"item": answer["items"], "score": [f"{score:.3g}" for score in answer["scores"]]}
    if any(answer.get("titles", ())):
        columns["title"] = answer["titles"]
    if any(answer["because"]):
        names = answer.get("because_titles", answer["because"])
        reasons = zip(answer["items"], answer["because"], names, strict=True)
        columns["because of"] = [
            "had before" if reason == item else name or reason for item, reason, name in reasons
        ]
    title = "Popular items (no known item was given)" if answer["fallback"] else title
    show_table(title, list(columns), zip(*columns.values(), strict=True))


def _cell(value: object) -> Text:
    lines = value if isinstance(value, list) else ["" if value is None else value]
    return Text("\n".join(_printable(str(line)) for line in lines))


def _printable(text: str) -> str:
    """Keep a title's control characters from acting on the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
