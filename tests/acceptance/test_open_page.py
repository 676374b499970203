"""The status page, left open in real Chromium while things happen to the daemon."""

import re
import signal
import sqlite3
from contextlib import closing, contextmanager

import pytest
from playwright.sync_api import expect

from tests.browser import Nginx, browser, click, page, started, table  # noqa: F401
from tests.orders import MAE_HIGH, Orders
from tests.servers import http_get, wait_until

pytestmark = pytest.mark.slow
# ruff: noqa: F811


@contextmanager
def frozen(daemon):
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        daemon.process.send_signal(signal.SIGCONT)


def expect_warning(page, text):
    """And nothing that says, or looks as if, all were well."""
    expect(page.get_by_role("alert")).to_contain_text(
        re.compile(rf"{text}.* figures are \d+s old", re.S), use_inner_text=True
    )
    expect(page.locator(".ok:not(svg), .up")).to_have_count(0)
    assert not re.search(r"Nothing is firing|\bok\b|just now", page.title() + page.inner_text("body"))


def expect_calm(page):
    expect(page.locator("h1.ok")).to_have_text("Nothing is firing")
    expect(page.get_by_role("alert")).to_have_text("", use_inner_text=True)


def test_open_page_shows_an_alert_and_keeps_the_filter_focus_and_scroll(project, sqlite, page):
    orders = Orders(sqlite, [*(f"eta-{number}" for number in range(90)), "other"], hours=2)
    page.goto(started(project, **orders.source(alerts=[MAE_HIGH | {"min_pairs": 1}])).url + "/?live=1")
    click(page, "s")
    click(page, "Next")
    page.get_by_label("Filter by name").press_sequentially("eta")
    expect(page.get_by_role("link", name="Active 90")).to_be_visible()
    page.keyboard.press("ArrowLeft")
    page.evaluate("scrollTo(0, 900)")
    place = page.locator("#sources").bounding_box()["y"]

    orders.degrade(model="eta-7")
    expect(page.locator("h1")).to_have_text("1 alert firing")
    assert page.title().startswith("1 alert firing")
    assert next(iter(table(page, "#models"))) == "eta-7"
    assert page.locator("#sources").bounding_box()["y"] == pytest.approx(place, abs=2)
    page.keyboard.type("X")
    expect(page.get_by_label("Filter by name")).to_have_value("etXa")


def test_open_pages_warn_through_a_hang_and_a_slow_restart_also_under_a_prefix(project, sqlite, browser, page):
    orders = Orders(sqlite)
    daemon = started(project, **orders.source(alerts=[MAE_HIGH]))
    with Nginx(daemon.url) as proxy, browser.new_page() as direct:
        pages = {direct: daemon.url, page: proxy.url}
        for each, url in pages.items():
            each.goto(f"{url}/no/such/page")
            expect(each.locator("h1")).to_have_text("No such page")
            click(each, "See all models")
            expect_calm(each)
        with frozen(daemon):
            for each in pages:
                expect_warning(each, "The daemon does not answer")
        for each in pages:
            expect_calm(each)
            click(each, "eta")

        daemon.stop()
        expect_warning(direct, "The daemon does not answer")
        expect_warning(page, "HTTP 502")
        orders.degrade()
        with closing(sqlite3.connect(project.directory / "monitor.db")) as store:
            store.execute("BEGIN IMMEDIATE")  # which the start waits for
            project.start(port=daemon.port, wait=False)
            for each in pages:
                expect_warning(each, "The daemon is starting")
        for each in pages:
            expect(each.locator("#lead .badge")).to_have_text("firing")
            expect(each.locator("#lost")).to_be_hidden()


def test_page_that_is_opened_during_a_slow_start_fills_by_itself(project, sqlite, page):
    project.configure(**Orders(sqlite).source()).once()
    with closing(sqlite3.connect(project.directory / "monitor.db")) as store:
        store.execute("BEGIN IMMEDIATE")
        daemon = project.start(wait=False)
        wait_until(lambda: http_get(f"{daemon.url}/-/healthy"))
        assert page.goto(daemon.url).status == 503
        expect(page.locator("h1")).to_have_text("The daemon is starting")
    expect_calm(page)


def test_standby_beside_a_frozen_writer_shows_the_age_of_its_figures(project, sqlite, page):
    writer = started(project, **Orders(sqlite).source())
    page.goto(project.start().url)
    expect(page.locator("header .badge")).to_have_text("standby")
    expect_calm(page)
    with frozen(writer):
        expect_warning(page, "The source s is not being updated")
        expect(page.locator("h1")).to_have_text("1 source out of date")
    expect_calm(page)


def test_models_of_a_source_that_is_down_are_not_ok(project, sqlite, page):
    page.goto(started(project, **Orders(sqlite).source()).url)
    sqlite.execute("ALTER TABLE orders RENAME TO away")
    expect_warning(page, "The source s cannot be read")
    assert table(page, "#models")["eta"]["State"] == "unknown"
    sqlite.execute("ALTER TABLE away RENAME TO orders")
    expect_calm(page)


def test_pages_read_without_their_script(project, sqlite, browser):
    orders = Orders(sqlite, ["eta", "other"])
    orders.degrade(model="eta")
    with browser.new_page(java_script_enabled=False) as page:
        page.goto(started(project, **orders.source(alerts=[MAE_HIGH])).url)
        page.get_by_label("Filter by name").fill("ET")
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect(page.locator("#models tbody th")).to_have_text(["eta"])
        click(page, "eta")
        expect(page.locator(".chart path")).to_be_visible()
