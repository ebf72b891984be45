"""The `nextitem` command. Each subcommand is a thin call of one public function.

Imports are inside the functions, so that `--help` and bad settings answer at once.
"""

import csv
import gc
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, CycloptsError, Parameter, validators

from pipeline.errors import RefusedError
from pipeline.terminal import say
from preprocessing.errors import InputError
from serving.errors import ServingError

app = App(
    name="nextitem",
    help="From a raw event log to a served next-item recommender.",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)

Logs = Annotated[list[str], Parameter(name="LOG", help="A file, folder, glob or URL of events.")]
Out = Annotated[str, Parameter(help="The folder for the results: a path, s3://… or gs://….")]
Directory = Annotated[str, Parameter(name="DIR", help="The folder of a run.")]
Items = Annotated[str | None, Parameter(help="A catalogue with each item's intent and title.")]
ConfigFile = Annotated[str | None, Parameter(help="A TOML file of settings.")]
Set = Annotated[list[str] | None, Parameter(name="--set", help="KEY=VALUE. May be repeated.")]
WarmStart = Annotated[str | None, Parameter(help="An earlier run to start from. It may be --out.")]
Publish = Annotated[str | None, Parameter(help="A base path, for a model that passes the gate.")]
BasePath = Annotated[str, Parameter(name="BASE_PATH", help="The versions that a server watches.")]
Json = Annotated[bool, Parameter(name="--json", help="Print JSON.")]
OutFile = Annotated[str | None, Parameter(help="A .parquet, .csv or .jsonl file.")]
Beam = Annotated[Sequence[str], Parameter(parse=False)]
Port = Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))]


def _settings(file: str | None, assignments: list[str] | None) -> dict[str, Any]:
    from pipeline.config import build_config, read_values

    values = read_values(file, assignments or ())
    build_config(values)
    return values


def _ids(text: str | None) -> list[str] | None:
    return None if text is None else next(csv.reader([text], skipinitialspace=True))


@app.command(sort_key=0)
def run(
    logs: Logs, /, *, out: Out, items: Items = None, config: ConfigFile = None, set_: Set = None,
    warm_start: WarmStart = None, publish: Publish = None, as_json: Json = False, beam: Beam = (),
) -> None:  # fmt: skip
    """Prepare, train, evaluate and export. Stages that are up to date are skipped."""
    settings = _settings(config, set_)
    from pipeline import stages, terminal

    options: dict[str, Any] = {"warm_start": warm_start, "publish": publish, "beam_options": beam}
    try:
        metrics = stages.run(logs, out, items=items, settings=settings, **options)
    except RefusedError as error:
        if as_json:
            print(json.dumps({"verdict": error.verdict}))
        raise
    if as_json:
        print(json.dumps(metrics))
        return
    if "test" in metrics:  # In a cluster, only the chief evaluates.
        terminal.show_metrics(metrics)
    if "verdict" in metrics:
        terminal.show_verdict(metrics["verdict"])


@app.command(sort_key=1)
def prepare(
    logs: Logs, /, *, out: Out, items: Items = None, config: ConfigFile = None, set_: Set = None,
    warm_start: WarmStart = None, beam: Beam = (),
) -> None:  # fmt: skip
    """Turn logs into a dataset of TFRecords. Options after `--` go to Beam."""
    settings = _settings(config, set_)
    from pipeline import stages

    summary = stages.prepare(
        logs, out, items=items, settings=settings, warm_start=warm_start, beam_options=beam
    )
    print(json.dumps(summary, indent=2))


@app.command(sort_key=2)
def train(directory: Directory, /, *, set_: Set = None) -> None:
    """Train a model, or resume a run that was cut short."""
    settings = _settings(None, set_)
    from pipeline import stages

    record = stages.train(directory, settings)
    print(json.dumps(record | {"epochs": len(record["epochs"])}, indent=2))


@app.command(sort_key=3)
def evaluate(
    directory: Annotated[
        str, Parameter(name="DIR", help="A run. With LOG, also a base path or a version.")
    ],
    logs: Annotated[list[str] | None, Parameter(name="LOG", help="A newer log.")] = None,
    /,
    *,
    set_: Set = None,
    as_json: Json = False,
) -> None:
    """Compare the model with the baselines on held-out events, or its export on a newer log."""
    settings = _settings(None, set_)
    from pipeline import stages, terminal

    if logs:
        metrics = stages.evaluate_export(directory, logs, settings)
    else:
        metrics = stages.evaluate(directory, settings)
    if as_json:
        print(json.dumps(metrics, indent=2))
    else:
        terminal.show_metrics(metrics)


@app.command(sort_key=4)
def export(directory: Directory, /, *, set_: Set = None) -> None:
    """Write a SavedModel for TF Serving."""
    settings = _settings(None, set_)
    from pipeline import stages

    print(stages.export(directory, settings))


@app.command(sort_key=5)
def publish(directory: Directory, base_path: BasePath, /, *, set_: Set = None) -> None:
    """Put a trained model live, if it passes the gate. Otherwise exit with 3."""
    settings = _settings(None, set_)
    from pipeline import stages, terminal

    terminal.show_verdict(stages.publish(directory, base_path, settings))


@app.command(sort_key=6)
def status(base_path: BasePath, /, *, as_json: Json = False) -> None:
    """Show the versions, which is live, and how each night ended."""
    from pipeline import terminal
    from pipeline.release import nights

    found = nights.status(base_path)
    if as_json:
        print(json.dumps(found))
    else:
        terminal.show_status(found)


@app.command(sort_key=6)
def rollback(base_path: BasePath, /) -> None:
    """Put the previous version live again."""
    from pipeline.files import explaining_storage
    from pipeline.runtime import silenced
    from serving import publishing

    with explaining_storage(base_path), silenced():
        done = publishing.rollback(base_path)
    print("Version {version}, a copy of {restores}, is live in place of {replaces}.".format(**done))


@app.command(sort_key=5)
def refresh(
    directory: Directory, /, *, items: Items = None, config: ConfigFile = None, set_: Set = None,
    publish: Annotated[str | None, Parameter(help="The base path where the model is live.")] = None,
) -> None:  # fmt: skip
    """Export again with today's catalogue and placements, without training."""
    settings = _settings(config, set_)
    from pipeline import stages, terminal

    terminal.show_refresh(
        stages.refresh(
            directory, items, settings=settings, keep_placements=config is None, publish=publish
        )
    )


@app.command(sort_key=7)
def recommend(
    directory: Annotated[str, Parameter(name="DIR", help="A run, a base path or a version.")],
    /,
    *,
    placement: Annotated[
        str, Parameter(help="next, discover, again, cart, similar, trending, or one of your own.")
    ] = "next",
    history: Annotated[str | None, Parameter(help="Item ids, oldest first: ID,ID,...")] = None,
    user: Annotated[str | None, Parameter(help="A user id. Alone, it uses their history.")] = None,
    anchors: Annotated[
        str | None, Parameter(help="The cart's items, or the page's: ID,...")
    ] = None,
    k: Annotated[int, Parameter(name="-k", help="How many items.")] = 10,
    as_json: Json = False,
    all_users: Annotated[bool, Parameter(help="Recommend for every user, into --out.")] = False,
    out: OutFile = None,
) -> None:
    """Recommend from the newest export that has not been rolled back."""
    if all_users != (out is not None) or (all_users and (history, user) != (None, None)):
        raise InputError("--all-users and --out go together, and without --history or --user.")
    from pipeline import recommend as api
    from pipeline import terminal

    slot: dict[str, Any] = {"k": k, "placement": placement, "anchors": _ids(anchors) or ()}
    if out is not None:
        say(f"Wrote {api.recommend_all(directory, out, **slot):,} rows to {out}.")
        return
    answer = api.recommend(directory, history=_ids(history), user=user, **slot)
    if as_json:
        print(json.dumps(answer))
    else:
        terminal.show_recommendations(answer)


@app.command(sort_key=7)
def audience(
    directory: Directory, /, *, item: Annotated[str, Parameter(help="An item's id.")],
    k: Annotated[int, Parameter(name="-k", help="How many users.")] = 10,
    as_json: Json = False, out: OutFile = None,
) -> None:  # fmt: skip
    """Find the users who are likeliest to want an item."""
    from pipeline import recommend as api
    from pipeline import terminal

    answer = api.audience(directory, item, k=k, out=out)
    if as_json:
        print(json.dumps(answer))
    elif out is not None:
        say(f"Wrote {len(answer['users']):,} rows to {out}.")
    else:
        rows = zip(answer["users"], (f"{x:.3g}" for x in answer["scores"]), strict=True)
        terminal.show_table(f"The audience of {item}", ["user", "score"], rows)


@app.command(sort_key=8)
def serve(
    directory: Annotated[str, Parameter(name="DIR", help="A run, or a folder of versions.")],
    /,
    *,
    rest_port: Port = 8501,
    grpc_port: Port = 8500,
    host: str = "127.0.0.1",
) -> None:
    """Answer TF Serving's REST and gRPC calls, on a machine without Docker."""
    from pipeline.runtime import load_tensorflow

    load_tensorflow()
    from serving import server

    exports = Path(directory, "export")
    base_path = str(exports) if exports.is_dir() else directory
    server.serve(base_path, host=host, rest_port=rest_port, grpc_port=grpc_port)


@app.command(sort_key=9)
def tune(
    directory: Directory,
    /,
    *,
    minutes: Annotated[
        float, Parameter(help="The time budget.", validator=validators.Number(gte=0))
    ] = 60,
    set_: Set = None,
) -> None:
    """Search models and settings on validation events, and write DIR/tuned.toml."""
    settings = _settings(None, set_)
    from pipeline import stages

    print(json.dumps(stages.tune(directory, settings, minutes=minutes), indent=2))


@app.command(sort_key=10)
def demo(*, out: Out = "runs/demo") -> None:
    """Run the whole job on real grocery purchases."""
    from pipeline import demo

    demo.demo(out)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    if arguments is None:  # The process is ours. Importing and tracing make many lasting objects.
        gc.set_threshold(100_000)
    tokens = list(sys.argv[1:] if arguments is None else arguments)
    extra = {}
    if "--" in tokens and tokens[0] in ("run", "prepare"):
        tokens, extra["beam"] = tokens[: tokens.index("--")], tokens[tokens.index("--") + 1 :]
    try:
        command, bound, _ = app.parse_args(tokens, print_error=False, exit_on_error=False)
        command(*bound.args, **bound.kwargs, **extra)
    except (CycloptsError, InputError, ServingError) as error:
        say(f"Error: {error}")
        return 2
    except RefusedError as error:
        say(str(error))
        return 3
    except (FloatingPointError, OSError) as error:
        say(f"Error: {error}")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
