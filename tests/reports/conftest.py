"""A real browser, and a few runs to report on."""

import os
import shutil

import pytest
from helpers import PLANT, SMALL, tank_data

import offbeat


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


@pytest.fixture(scope="session")
def train():
    def briefly(algorithm, out, **settings):
        schedule = {"steps": 60, "log_every": 20, "eval_episodes": 3, "env": PLANT}
        return offbeat.train(algorithm, out=out, progress=False, **schedule | settings)

    return briefly


@pytest.fixture(scope="session")
def runs(train, tmp_path_factory):
    """A folder with iql/0 to iql/2, and bc/0 to bc/2."""
    folder = tmp_path_factory.mktemp("runs")
    for seed in range(3):
        for algorithm in offbeat.IQL(**SMALL), offbeat.BC(**SMALL):
            train(algorithm, folder / f"{algorithm.name}/{seed}", data=tank_data(), seed=seed)
    return folder
