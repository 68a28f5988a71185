"""Reports in a real browser, and videos."""

import json
import os
import shutil

import gymnasium as gym
import numpy as np
import polars as pl
import pytest
from families import TANKS, TINY
from helpers import PLANT, SMALL, TESTS, tank_data
from pi_loop import Loop
from PIL import Image
from plants import tank_demos

import offbeat
from offbeat.base.formatting import number
from offbeat.reports.charts import Chart, Series

HOSTILE = "</svg><img src=//127.0.0.1:9/x onerror=alert(1)>{{7*7}}"
FIXTURES = TESTS / "fixtures/format-1"


@pytest.fixture(scope="module")
def look():
    """Opens a page, checks what must hold for any, and gives its text and its charts' titles."""
    from playwright.sync_api import sync_playwright

    names = os.environ.get("OFFBEAT_CHROMIUM", ""), "chromium", "chromium-browser", "google-chrome"
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("no Chromium is on the PATH, or named by OFFBEAT_CHROMIUM")
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=flags)
        page, events = browser.new_page(), []
        page.on("request", lambda request: events.append(request.url))
        for kind in "console", "pageerror", "dialog":
            page.on(kind, events.append)

        def open_page(file):
            events.clear()
            page.goto(file.as_uri())
            for width in 1280, 360:
                page.set_viewport_size({"width": width, "height": 800})
                assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert events == [file.as_uri()] and not page.locator("img, script").count()
            return page.inner_text("body"), page.locator("h3").all_text_contents()

        yield open_page
        browser.close()


def train(algorithm, out, **settings):
    schedule = {"steps": 60, "log_every": 20, "eval_episodes": 3, "progress": False, "env": PLANT}
    return offbeat.train(algorithm, out=out, **schedule | settings)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for seed in range(3):
        for algorithm in offbeat.IQL(**SMALL), offbeat.BC(**SMALL):
            train(algorithm, folder / f"{algorithm.name}/{seed}", data=tank_data(), seed=seed)
    return folder


def test_a_run_ends_with_its_report(runs, look):
    text, charts = look(runs / "iql/0/report.html")
    assert charts[:2] == ["Return", "Q-values"] and {"q_loss", "action[1]"} <= set(charts)
    assert text.index("The policy") < text.index("highest possible") < text.index("expectile")


def test_each_algorithm_adds_what_suits_it(look, tmp_path):
    demos = offbeat.Dataset.from_arrays(**tank_demos())
    for title, algorithm, settings in (
        ("Learned against true reward", offbeat.AIRL(**SMALL), {"data": demos}),
        ("The skills' paths", offbeat.DIAYN(hidden=(8,)), {"warmup_steps": 60}),
        ("Adaptation", offbeat.PEARL(**TINY), {"env": TANKS, "steps": 0}),
    ):
        assert (
            title
            in look(train(algorithm, tmp_path / algorithm.name, **settings).path / "report.html")[1]
        )


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"return_mean": -5}, "The policy beats the logs"),
        ({"return_mean": -9}, "cannot be told apart from the logs"),
        ({"return_mean": -15, "best_return_mean": -5}, "It did better at step"),
        ({"return_mean": -15}, "does worse than the logs"),
        ({"return_mean": None}, "has not been measured"),
        ({"return_mean": -5, "logged_return_mean": None}, "The policy scores -5"),
        (None, "has not finished"),
    ],
)
def test_the_verdict(runs, tmp_path, changes, words):
    file = shutil.copytree(runs / "iql/0", tmp_path / "run") / "summary.json"
    usual = {"logged_return_mean": -10, "return_std": 1, "best_return_mean": -99}
    file.write_text(json.dumps(json.loads(file.read_text()) | usual | (changes or {})))
    if changes is None:
        file.unlink()
    assert words in offbeat.report(tmp_path / "run").read_text()


def test_comparing_runs(runs, cli, look, tmp_path, monkeypatch):
    assert cli("report", runs, "--json").json == {"report": str(runs / "report.html")}
    text, charts = look(runs / "report.html")
    iqm = np.mean([offbeat.Run(runs / f"iql/{seed}").summary["return_mean"] for seed in range(3)])
    assert f"iql\t3\t{number(iqm)}" in text and "P(beats bc)" in text and "Return" in charts

    monkeypatch.chdir(tmp_path)
    (tmp_path / "report.html").write_text("mine")
    cli("report", runs / "iql/0", runs / "bc/0").assert_refused("no report of offbeat's")
    cli("report", tmp_path).assert_refused("holds none")
    cli("report", runs, "--out", "notes.txt").assert_refused("ends in .html")
    cli("report", runs / "iql/0", runs / "bc/0", "--out", "two.html")
    assert "too few seeds" in look(tmp_path / "two.html")[0]
    with pytest.raises(offbeat.InputError, match=r"report\.html that is not an offbeat run's"):
        train(offbeat.BC(), tmp_path, data=tank_data())


def test_every_stored_run_gets_a_report(look, tmp_path):
    for config in FIXTURES.rglob("config.yaml"):
        verdict = "The policy" if offbeat.Run(config.parent).finished else "This run has not"
        assert (
            f"<h1>{verdict}" in offbeat.report(config.parent, out=tmp_path / "a.html").read_text()
        )
    assert "has been measured" in look(offbeat.report(FIXTURES, out=tmp_path / "all.html"))[0]


def test_users_text_stays_text(cli, look, tmp_path):
    rng = np.random.default_rng(0)
    columns = {HOSTILE: rng.normal(size=50), "<b>fan": rng.choice(["<i>", "a\u202eb"], 50)}
    pl.DataFrame(columns | {"reward": 1.0, "<u>": 0}).write_csv(logs := tmp_path / "<x>.csv")
    roles = "--observations", HOSTILE, "--actions", "<b>fan"
    cli("inspect", logs, "--report", tmp_path / "data.html").assert_refused("--observations")
    assert cli("inspect", logs, *roles, "--report", tmp_path / "data.html").status == 0
    text, charts = look(tmp_path / "data.html")
    assert {HOSTILE, "<b>fan", "Return"} <= set(charts) and "<u>" in text and "\u202e" not in text
    cli("train", "bc", "--data", logs, *roles, "--steps", 0, "--out", tmp_path / "<run>")
    text, charts = look(tmp_path / "<run>/report.html")
    assert HOSTILE in text and "<run>" in text and "<b>fan" in charts


def test_an_estimate_adds_an_engineers_evidence_to_the_report(cli, look, tmp_path):
    frame = Loop().frame().rename({"level": HOSTILE})
    frame.write_csv(logs := tmp_path / "log.csv")
    roles = (
        "--observations",
        HOSTILE,
        "weather",
        "target",
        "--actions",
        "valve",
        "--action-bounds",
        0,
        100,
    )
    roles += "--reward", f"-abs(next(`{HOSTILE}`) - target)"
    cli("model", "--data", logs, *roles, "--steps", 0, "--out", model := tmp_path / "model")
    assert f"valve → {HOSTILE}" in look(model / "report.html")[1]
    cli("train", "bc", "--data", logs, *roles, "--steps", 0, "--out", run := tmp_path / "run")
    assert "has not been measured" in look(run / "report.html")[0]
    verdict = cli("evaluate", run, "--data", logs, "--model", model, "--json").json["verdict"]
    text, charts = look(run / "report.html")
    assert verdict == "worse" and "forecast to do worse than the present controller" in text
    assert {HOSTILE, "valve", f"{HOSTILE} after a step in target"} <= set(charts)
    assert all(word in text for word in ("overshoot", "settling time", "dead time", "travel"))
    assert "forecast to do worse" in offbeat.report(run).read_text()
    cli("train", "bc", "--data", logs, *roles, "--steps", 0, "--out", run, "--overwrite")
    assert "has not been measured" in look(run / "report.html")[0]


def test_a_chart_puts_values_where_its_ticks_say():
    chart = Chart("", [Series([0, 50_000], [-3, 7])], levels={"logs": 17})
    assert [text for _, text in chart.x.ticks] == ["0", "10k", "20k", "30k", "40k", "50k"]
    ticks = {text: pixel for pixel, text in chart.y.ticks}
    assert chart.y(5) == ticks["5"] > ticks["15"] > chart.y(17) > 0
    assert chart.line(chart.series[0]).split()[1] == f"{chart.x.ticks[-1][0]:g},{chart.y(7):g}"
    for flat in 0, 1e12, 1e-30:
        assert Chart("", [Series([1], [flat])]).y.ticks


def test_a_video_shows_the_first_episode(cli, tmp_path):
    flags = "--env", "Pendulum-v1", "--episodes", 2, "--max-episode-steps", 12, "--json"
    filmed = cli("evaluate", FIXTURES / "iql", *flags, "--video", tmp_path / "a.gif").json
    assert filmed == cli("evaluate", FIXTURES / "iql", *flags).json
    with Image.open(tmp_path / "a.gif") as video:
        assert 10 <= video.n_frames <= 13 and video.size == (400, 400)
    blind = FIXTURES / "online/sac", "--env", "offbeat/PointMaze-v0"
    cli("evaluate", *blind, "--video", tmp_path / "b.gif").assert_refused("cannot draw itself")
    cli("evaluate", *blind, "--video", tmp_path / "b.mp4").assert_refused("ends in .gif")
    with pytest.raises(offbeat.InputError, match="render_mode"):
        offbeat.evaluate(FIXTURES / "iql", env=lambda: gym.make("Pendulum-v1"), video="c.gif")
