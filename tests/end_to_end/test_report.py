"""report.html in a real browser, for a shop whose ids and titles are all markup."""

import csv
import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from pipeline import stages
from pipeline.release.verdict import Check, Verdict
from pipeline.report.standing import Standing
from pipeline.runs.folder import RunFolder
from tests.logs import ITEMS, markov

pytestmark = [pytest.mark.outside, pytest.mark.whole_stages]

MARKUP = '"></title></style><script>document.title=1</script><img src=x>{{ 7*7 }}&amp;'
FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking"
FLAGS += " disable-component-update disable-sync"


def night(day):
    refused = day % 10 == 0
    return Verdict(
        outcome="bad_data" if refused else "published",
        time=f"2026-05-{day:02}T02:00:00+00:00",
        base_path="live",
        checks=[Check(name=MARKUP, passed=False, text=MARKUP)] * refused,
        figures={"new_events": 1000 * day, "live_ndcg@10": 0.1},
    ).to_dict()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    events = [
        (f"{MARKUP}u{user}", f"{MARKUP}i{item}", 1_700_000_000 + 3600 * step)
        for user, history in enumerate(markov())
        for step, item in enumerate(history)
    ]
    items = [(f"{MARKUP}i{n}", f"{MARKUP}c{n % 5}", f"{MARKUP} {'é' * 90}") for n in range(ITEMS)]
    for name, rows in {
        "log.csv": [("user_id", "item_id", "timestamp"), *events, ("u", "", 1_700_000_000)],
        "items.csv": [("item_id", "category", MARKUP), *items],
    }.items():
        with (folder / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
    settings = {"columns.title": MARKUP, "model.width": 16, "model.blocks": 1, "train.epochs": 3}
    stages.prepare(
        folder / "log.csv", folder / "run", items=folder / "items.csv", settings=settings
    )
    stages.train(folder / "run")
    RunFolder(folder / "run").remember("nights", [night(day) for day in range(1, 31)])
    stages.evaluate(folder / "run")
    return folder / "run"


@pytest.fixture(scope="module")
def page(run):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in FLAGS.split() + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        driver.get((run / "report.html").as_uri())
        yield driver


def texts(page, selector):
    return [element.text for element in page.find_elements(By.CSS_SELECTOR, selector)]


def test_the_verdict_comes_first_and_the_figures_are_the_runs(page, run):
    metrics = stages.evaluate(run)
    assert texts(page, "body")[0].startswith(Standing.of(metrics).headline)
    # Where events come one at a time, the share of users who were served is the hit rate.
    served = round(100 * metrics["test"]["model"]["hr@10"])
    assert texts(page, ".lead")[0].startswith(f"Of 100 users, {served} chose one of our ten")
    assert f"{metrics['test']['model']['ndcg@10']:.4f}" in texts(page, ".leads tr.model")[0]
    charts = page.find_elements(By.TAG_NAME, "svg")
    assert [len(texts(svg, "circle")) for svg in charts] == [30, 0, 3, 3]
    assert [len(texts(svg, ".bad_data")) for svg in charts] == [3, 3, 0, 0]
    assert "Rejected: no item\n1 0.0%" in texts(page, "main")[0]


def test_users_text_stays_text_and_nothing_is_fetched(page):
    assert page.title == "nextitem report"
    assert not texts(page, "script, img, link, iframe")
    assert not page.execute_script("return performance.getEntriesByType('resource')")
    assert not page.get_log("browser")
    assert f"{MARKUP}i" in texts(page, "article")[0]
    assert f"Predicted intents: {MARKUP}c" in texts(page, "article")[0]
    assert MARKUP in texts(page, ".settings td")
    assert f"{MARKUP}i" in texts(page, ".ranking")[0]


def test_no_user_is_named(page):
    assert f"{MARKUP}u" not in page.execute_script("return document.body.textContent")


@pytest.mark.parametrize("width", [375, 1200])
def test_nothing_sticks_out(page, width):
    screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    page.execute_script("document.querySelectorAll('details').forEach(part => part.open = true)")
    assert page.execute_script("return document.documentElement.scrollWidth") <= width
    assert page.execute_script(
        "return [...document.querySelectorAll('.bar > *')].every(part =>"
        " part.getBoundingClientRect().right <= part.parentNode.getBoundingClientRect().right + 2)"
    )
