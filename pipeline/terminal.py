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

_LOG_INTERVAL = 15.0  # Seconds between lines of progress where there is no terminal.
HEADLINE_METRICS = ("hr@10", "ndcg@10", "mrr@10", "map", "coverage@10")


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
    table = Table(box=box.SIMPLE_HEAD)
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*(Text(_printable("" if cell is None else str(cell))) for cell in row))
    console = Console(highlight=False)
    console.print(Text(_printable(title), style="bold"))
    console.print(table)


def show_metrics(metrics: dict[str, Any]) -> None:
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
    overall = metrics["slices"]["test"]["all"]
    if not overall["lead"]:
        return
    lead = overall["lead"][overall["best_baseline"]]
    low, high = lead["interval"]
    print(
        f"NDCG@10 against the best baseline, {overall['best_baseline']}: {lead['mean']:+.4f} "
        f"(95% interval {low:+.4f} to {high:+.4f})\n"
    )
    if metrics.get("placements"):
        show_placements(metrics["placements"])


def show_verdict(verdict: dict[str, Any]) -> None:
    print("The model passed the gate. Version {version} is live in {base_path}.".format(**verdict))


def show_placements(placements: dict[str, Any]) -> None:
    rows = []
    for kind, measured in placements.items():
        comparison, best = measured["comparison"], measured["comparison"]["best_baseline"]
        own, rival = (f"{comparison['ndcg@10'][name]['mean']:.4f}" for name in ("model", best))
        low, high = comparison["lead"][best]["interval"]
        outcome = "ahead" if low > 0 else "behind" if high < 0 else "level"
        rows.append([kind, f"{comparison['users']:,}", own, best, rival, outcome])
    header = ["placement", "users", "model", "best baseline", "", "the model is"]
    show_table("NDCG@10 of each placement, on its own question", header, rows)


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


def _printable(text: str) -> str:
    """Keep a title's control characters from acting on the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
