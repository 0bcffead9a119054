"""Pages in Chromium."""

import contextlib
import os
import shutil
import time

import pytest
from playwright.sync_api import sync_playwright


@contextlib.contextmanager
def opened(target, **options):
    """A file, offline, or a watch's address. It must ask nobody else, and raise no error or dialog."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    is_file = not isinstance(target, str)
    url, problems, requests = target.as_uri() if is_file else target, [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(offline=is_file, **options)
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: (problems.append("a dialog"), dialog.dismiss()))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url)
        yield page
    assert problems == []
    assert {own for own in requests if not own.startswith("blob:")} <= {
        url,
        *[f"{url}view.json"] * (not is_file),
    }


def plotted(page, plot, trace):
    """By its number or its name."""
    page.wait_for_selector(f"#{plot} .main-svg")
    traces = page.evaluate(f"document.getElementById('{plot}').data")
    return traces[trace] if isinstance(trace, int) else next(own for own in traces if own["name"] == trace)


def on_the_map(page):
    """By name, each vehicle's state and place."""
    return {
        name: (own["name"], x, y)
        for own in page.evaluate("document.getElementById('map').data.slice(2, -1)")
        for name, x, y in zip(own["text"], own["x"], own["y"], strict=True)
        if x is not None
    }


def eventually(check, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, "it never came to that"
        time.sleep(0.1)
    return found
