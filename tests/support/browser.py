"""Open a file in the Chromium that is on the PATH, and watch all that the page does."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Page, sync_playwright

DESKTOP = {"width": 1280, "height": 860}
PHONE = {"width": 390, "height": 780}

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def chromium() -> Iterator[Browser]:
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("there is no chromium on the PATH; on Debian, apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*_QUIET, "--disable-sync", "--no-first-run"])


@contextmanager
def opened(browser: Browser, file: Path, viewport=DESKTOP, fragment: str = "", **settings) -> Iterator[Page]:
    """On leaving, fail if the page asked for anything but itself, logged anything or raised an error."""
    address, events = file.as_uri(), []
    with browser.new_context(viewport=viewport, offline=True, **settings) as context:
        page = context.new_page()
        page.set_default_timeout(20_000)
        page.on("request", lambda request: request.url.partition("#")[0] == address or events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(error.stack))
        page.goto(address + fragment)
        yield page
    assert events == []
