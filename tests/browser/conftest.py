"""Chromium on the built book. A test fails if its page logs an error or asks another host for anything."""

import os
import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import sync_playwright

from loopback import serving_folder

SCREENS = {"desktop": (1280, 900), "phone": (375, 740), "paper": (680, 1000)}  # A4 within its margins
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


@pytest.fixture(scope="session")
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        stop = pytest.fail if os.environ.get("ADVBOOK_REQUIRE_BROWSER") == "1" else pytest.skip
        stop("needs chromium on PATH")
    return program


@pytest.fixture(scope="module")
def browser(chromium):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture(scope="session")
def site(chromium, html):
    """The book's address. It lies in a folder of its host, as on GitHub Pages."""
    with serving_folder(html.parent) as address:
        yield f"{address}/html/"


@pytest.fixture
def visit(browser):
    """Opens an address in a new window. Only that host, or only files, can be reached from it."""
    faults = []

    def open_window(address, screen="desktop", theme="light"):
        width, height = SCREENS[screen]
        window = windows.enter_context(
            browser.new_context(viewport={"width": width, "height": height}, color_scheme=theme)
        )
        own = "/".join(address.split("/")[:3]) + "/"

        def refuse(route):
            faults.append(f"request to {route.request.url}")
            route.abort()

        window.route(lambda url: not url.startswith(own), refuse)
        window.on("console", lambda line: line.type == "error" and faults.append((line.text, line.location)))
        window.on("weberror", lambda event: faults.append(str(event.error)))
        page = window.new_page()
        page.goto(address)
        return page

    with ExitStack() as windows:
        yield open_window
    assert faults == []
