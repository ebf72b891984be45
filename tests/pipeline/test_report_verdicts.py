"""What the console and the page say of a model and of a night."""

import html
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from pipeline import terminal
from pipeline.release.verdict import Check, Verdict
from pipeline.report.nights import pooled_outcomes
from pipeline.report.page import write_report
from pipeline.report.standing import Standing
from pipeline.runs.folder import RunFolder
from pipeline.runs.prepared import Prepared

# The model's NDCG, and the interval of its lead.
AHEAD, LEVEL, BEHIND, NO_HIT = (0.3, 0.1, 0.2), (0.3, -0.1, 0.3), (0.3, -0.2, -0.1), (0, 0, 0)


def comparison(ndcg, low, high):
    lead = (low + high) / 2
    return {
        "users": 485,
        "ndcg@10": {"model": {"mean": ndcg}, "popular": {"mean": ndcg - lead}},
        "lead": {"popular": {"mean": lead, "interval": [low, high]}},
        "best_baseline": "popular",
    }


def metrics(placements, **slices):
    slices["all"] = placements["next"]
    return {
        "test": {"model": {"ndcg@10": 0.3}},
        "training": {"model": "cafe"},
        "protocol": {"test": {"users_scored": 485}},
        "slices": {"test": {name: comparison(*own) for name, own in slices.items()}},
        "placements": {kind: {"comparison": comparison(*own)} for kind, own in placements.items()},
    }


def night(day, outcome="published", **fields):
    time = f"2026-05-{day:02}T02:00:00+00:00"
    return Verdict(outcome=outcome, time=time, base_path="live", **fields)


def bad_night(day):
    check = Check(name="volume", passed=False, text="Twice <as> many.", day=f"2026-05-{day:02}")
    return night(day, "bad_data", live=2, checks=[check], figures={"new_events": 12_345})


def test_a_handful_of_users_is_no_verdict():
    few = metrics({"next": BEHIND, "cart": AHEAD}, tail_item=NO_HIT, head_item=BEHIND)
    for own in (few["placements"]["next"]["comparison"], *few["slices"]["test"].values()):
        own["users"] = 3
    assert Standing.of(few).headline == (
        'The model is ahead of the best baseline for "cart". '
        'There are too few test users to judge "next".'
    )


def test_the_live_versions_shares_are_pooled_over_published_nights_by_their_users():
    def figures(users, served):
        return {"new_users": users, "live_served": served, "popular_served": served / 2}

    nights = [night(1), night(2, figures=figures(10, 0.2)), night(4, figures=figures(30, 0.6))]
    nights.append(night(5, "bad_data", figures=figures(90, 0.0)))
    assert pooled_outcomes([own.to_dict() for own in nights]) == pytest.approx(
        {"live_served": 0.5, "popular_served": 0.25, "users": 40, "nights": 2}
    )
    assert pooled_outcomes([nights[0].to_dict()]) is None


def test_a_placement_that_is_behind_comes_first():
    kinds = {"next": AHEAD, "again": LEVEL, "cart": AHEAD, "similar": BEHIND}
    standing = Standing.of(metrics(kinds, head_item=AHEAD, tail_item=LEVEL))
    assert standing.headline == (
        'The model is behind the best baseline for "similar", ahead of it for "next" and "cart", '
        'and level with it for "again".'
    )
    assert (standing.overall, standing.advice) == ("behind", "")


@pytest.mark.parametrize(
    ("slices", "rest", "overall"),
    [
        ({"new_item": LEVEL}, "", "ahead"),
        ({"new_item": NO_HIT}, ' Within "next", it has no hit on new items.', "level"),
        ({"type:cart": BEHIND}, ' Within "next", it is behind on cart events.', "level"),
    ],
)
def test_a_lead_does_not_hide_a_slice(slices, rest, overall):
    standing = Standing.of(metrics({"next": AHEAD}, **slices))
    assert standing.headline == f'The model is ahead of the best baseline for "next".{rest}'
    assert standing.overall == overall


def test_a_placement_with_no_hit_is_not_merely_level():
    headline = Standing.of(metrics({"next": AHEAD, "trending": NO_HIT})).headline
    assert headline.endswith('It has no hit for "trending".')


def test_a_loss_on_first_time_items_is_excused_only_where_users_repeat(capsys):
    assert not Standing.of(metrics({"next": BEHIND}, first_time=BEHIND)).advice
    terminal.show_metrics(metrics({"next": AHEAD}, first_time=BEHIND, repeat=AHEAD))
    headline, advice = capsys.readouterr().out.strip().splitlines()[-2:]
    assert headline.endswith("it is behind on first-time items.")
    assert advice.endswith('use the placement "discover".')


def test_the_console_says_whether_anything_was_published(capsys):
    terminal.show_verdict(night(1, version=3, notes=["A setting changed."]).to_dict())
    terminal.show_verdict(night(2, "unchanged", version=3).to_dict())
    assert capsys.readouterr().out.splitlines() == [
        "Published: version 3 is live in live.",
        "A setting changed.",
        "Nothing to do: version 3 is live already in live.",
    ]


def test_the_status_has_the_versions_and_the_last_fortnight(capsys):
    version = {"version": 3, "published": None, "data_through": None, "refreshed": False}
    nights = [night(day, version=day, figures={"live_ndcg@10": 0.25}) for day in range(1, 20)]
    status = {"base_path": "live", "live": 3, "reference": 3}
    status["versions"] = [version | {"restores": 1}]
    terminal.show_status(status | {"nights": [own.to_dict() for own in (*nights, bad_night(20))]})
    text = " ".join(capsys.readouterr().out.split())
    assert "3 live, reference, a copy of 1" in text
    assert "2026-05-06" not in text
    assert "2026-05-07 02:00 published 7 0.2500" in text
    assert text.endswith("2026-05-20 02:00 bad data 12,345 volume 2026-05-20")


def test_the_console_imports_nothing_slow():
    code = "import sys, pipeline.terminal; assert not {'numpy', 'jinja2'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.fixture
def released(tmp_path):
    """A run of release 0.1.0, whose metrics have no placements."""
    with tarfile.open(Path(__file__).parents[1] / "released" / "0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return RunFolder(tmp_path / "cafe")


def page(folder, verdict=None, settings=None):
    if verdict:
        folder.verdict.write_text(verdict.to_json())
    write_report(Prepared(folder, settings))
    return folder.report.read_text()


def test_what_the_first_release_stored_is_shown(released):
    text = html.unescape(page(released))
    assert "<h1>Published as version 2</h1>" in text
    assert 'The model is ahead of the best baseline for "next".' in text
    assert "An earlier release measured this model" in text
    assert "an earlier model" not in text


def test_a_night_without_a_model_says_whose_figures_follow(released):
    released.remember("nights", [own.to_dict() for own in (night(1), bad_night(2))])
    text = page(released, bad_night(2))
    assert "<h1>Not published: bad data</h1>" in text
    assert "Twice &lt;as&gt; many." in text
    assert text.index("about an earlier model") < text.index("The model is ahead")
    assert text.count('<rect class="night bad_data"') == 1


@pytest.mark.parametrize("missing", ["metrics", "model"])
def test_without_metrics_the_verdict_and_the_data_are_shown(released, missing):
    if missing == "metrics":
        released.metrics.unlink()
    text = page(released, bad_night(2), {"train.epochs": 99} if missing == "model" else None)
    assert "<h1>Not published: bad data</h1>" in text
    assert "Where the rows went" in text
    assert "NDCG" not in text
