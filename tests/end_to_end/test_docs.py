"""The commands and examples of the README and the docs, run as they are written.

tests/serving/test_protocol.py runs those of docs/deployment.md, against a server.
"""

import gzip
import json
import re
import shlex
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest

from pipeline import cli, defaults
from pipeline.config import Config, build_config, flatten, read_values
from pipeline.training import tuning
from tests.logs import ITEMS, markov

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
# In this order, since later pages use the run of the README.
RUN = [
    "README.md",
    "serving.md",
    "placements.md",
    "python.md",
    "data.md",
    "dataset.md",
    "configuration.md",
    "daily.md",
]
IDS = ["1042", "77", "007", "7", *(f"i{n}" for n in range(4, ITEMS))]
START = 1_780_000_000


def blocks(page, kinds="sh|python"):
    return re.findall(rf"```({kinds})\n(.*?)```", PAGES[page], re.S)


def commands(block):
    lines = (line.removeprefix("$ ") for line in block.replace("\\\n", "").splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("nextitem ")]


def events(steps):
    return [
        (f"u{u}", IDS[h[n]], START + 3600 * n)
        for u, h in enumerate(markov(length=16))
        for n in steps
    ]


def write(path, header, rows):
    Path(path).write_text(header + "".join(",".join(map(str, row)) + "\n" for row in rows))


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """The files that the docs name, and defaults that are quick."""
    monkeypatch.chdir(tmp_path)
    Path("logs").mkdir()
    names = "user_id", "item_id", "timestamp"
    write("events.csv", ",".join(names) + "\n", events(range(12)))
    write("no-header.csv", "", [(user, item, 0, 0, time) for user, item, time in events(range(12))])
    products = [(item, n % 9, ("Acme", "Zed")[n % 2], n) for n, item in enumerate(IDS)]
    write("products.csv", "item_id,category,brand,price\n", products)
    Path("shop.toml").write_text(blocks("placements.md", "toml")[0][1])

    def add_day(steps):
        rows = [dict(zip(names, row, strict=True), event_type="purchase") for row in events(steps)]
        text = "".join(json.dumps(row) + "\n" for row in rows)
        Path(f"logs/{steps.start}.jsonl.gz").write_bytes(gzip.compress(text.encode()))

    add_day(range(12))
    rules, quick = defaults._rules, {"train.epochs": 1, "model.blocks": 1, "model.width": 16}
    monkeypatch.setattr(defaults, "_rules", lambda *arguments: rules(*arguments) | quick)
    return add_day


@pytest.mark.outside
def test_the_examples_run(shop, monkeypatch):
    served, trials, one_trial = [], [], tuning._one_trial
    monkeypatch.setattr("serving.server.serve", lambda base_path, **_: served.append(base_path))
    # For `tune`, each trial takes a day.
    monkeypatch.setattr(
        tuning, "_one_trial", lambda *arguments: trials.append(one_trial(*arguments))
    )
    monkeypatch.setattr(tuning, "time", SimpleNamespace(monotonic=lambda: 86_400 * len(trials)))
    for page in RUN:
        for kind, block in blocks(page):
            if kind == "python":
                exec(block, {})
            elif "benchmarks/" not in block:
                if "--warm-start" in block:  # The same command serves the second night.
                    assert cli.main(commands(block)[0]) == 0
                    shop(range(12, 16))
                for command in commands(block):
                    assert cli.main(command) == 0, command
    assert served == ["runs/shop/export"]
    assert sorted(path.name for path in Path("live/nextitem").glob("[0-9]")) == ["1", "2", "3"]


@pytest.mark.parametrize("page", sorted(PAGES))
def test_every_command_parses_and_every_link_leads_somewhere(page):
    for _, block in blocks(page, "sh|console"):
        for command in commands(block):
            own = command[: command.index("--")] if "--" in command else command
            bound = cli.app.parse_args(own, exit_on_error=False)[1]
            build_config(read_values(None, bound.kwargs.get("set_", ())))
    for _, block in blocks(page, "toml"):
        build_config(flatten(tomllib.loads(block)))
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (ROOT if page == "README.md" else ROOT / "docs") / (file or page)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_setting_is_documented():
    text = "".join(PAGES.values())
    keys = flatten(Config().model_dump())
    assert [key for key in keys if not re.search(rf"[`.]{key.split('.')[1]}`", text)] == []
