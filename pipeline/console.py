"""Progress and notes, on standard error."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from datetime import timedelta

_LOG_INTERVAL = 15.0


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextlib.contextmanager
def progress(title: str) -> Iterator[Callable[[int, int, str], None]]:
    """Yield `update(done, total, note)`: a bar on a terminal, else a line now and then."""
    from rich.console import Console
    from rich.progress import Progress, TextColumn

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
