"""The status page, in real Chromium."""

import re
import urllib.error
from concurrent.futures import ThreadPoolExecutor, as_completed
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.orders import FAST, MAE_HIGH, Orders
from tests.servers import http_get, require, wait_until

BOX = "element => element.getBoundingClientRect().toJSON()"


@pytest.fixture(scope="module")
def browser():
    program = require("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """Fails a test whose pages load anything but themselves, or make the browser complain."""
    faults = []
    with browser.new_page() as page:
        page.on("request", lambda request: request.resource_type == "document" or faults.append(request.url))
        page.on("console", lambda message: faults.append(message.text))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        yield page
    assert faults == []


def table(page, section):
    """Each row by its first cell, as heading → text."""
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent.trim()))"
    headings, *rows = page.locator(f"{section} tr").evaluate_all(cells)
    return {row[0]: dict(zip(headings[1:], row[1:], strict=True)) for row in rows}


def click(page, name):
    with page.expect_navigation():
        page.get_by_role("link", name=name, exact=True).last.click()


def started(project, top=None, **source):
    daemon = project.configure(top=FAST | (top or {}), **source).start()
    daemon.wait_for("source_up", 1, 120, source="s")
    return daemon


def test_overview_shows_what_fires_and_why_and_where_every_model_stands(project, sqlite, page):
    orders = Orders(sqlite, ["healthy", "broken"], hours=24 * 40)
    orders.add(["young"], range(2))
    orders.add(["lagging"], range(72, 96))
    orders.add(["switched-off"], range(500, 600))
    orders.degrade(model="broken")
    page.goto(started(project, **orders.source(alerts=[MAE_HIGH], drift=True, stale_after="30d")).url)

    expect(page.locator("h1")).to_have_text("2 alerts firing")
    expect(page.locator("#alerts")).to_contain_text("mae over 24h is 11, above the threshold of 5 (48 pairs)")
    rows = table(page, "#models")
    assert list(rows) == ["broken", "lagging", "young", "healthy"]
    assert [rows["broken"][key] for key in ("Pairs", "MAE", "RMSE", "WAPE")] == ["48", "11.00", "14.87", "11.0%"]
    assert rows["broken"]["Change"] == f"{11 / ((11 + 6 * 2) / 7) - 1:+.0%}"
    assert (rows["healthy"]["State"], rows["young"]["State"]) == ("ok", "drift still learning")
    assert re.fullmatch(r"3(\.1)?d ago", rows["lagging"]["Window end"])
    heights = page.locator(".spark path").evaluate_all("paths => paths.map(path => path.getBBox().height)")
    assert (heights[0], heights[-1]) == (round(100 * (11 - 2) / 11), 0)
    assert table(page, "#sources")["s"]["State"] == "up"

    click(page, "7d")
    assert table(page, "#models")["broken"]["Pairs"] == "336"
    click(page, "Retired 1")
    assert list(table(page, "#models")) == ["switched-off"]


def test_model_page_plots_history_against_threshold_and_alerts_and_breaks_it_down(project, sqlite, page):
    orders = Orders(sqlite, hours=24 * 10)
    daemon = started(project, **orders.source(alerts=[MAE_HIGH]))
    for change, firing in ((orders.degrade, 1), (orders.recover, 0), (orders.degrade, 1)):
        change()
        daemon.wait_for("alert_firing", firing, alert="mae_high")
    page.goto(daemon.url)
    click(page, "eta")

    curve, level = (page.locator(f".chart {part}").evaluate(BOX) for part in ("path", ".level line"))
    assert (curve["bottom"] - level["top"]) / curve["height"] == pytest.approx((5 - 2) / (11 - 2), abs=0.01)
    expect(page.locator(".chart .level")).to_have_text("mae_high 5")
    expect(page.locator(".chart .band")).to_have_count(2)
    expect(page.locator("#log .badge")).to_have_text(["firing", "resolved"])
    cities = [(city, row["MAE"], row["Share of error"]) for city, row in table(page, ".breakdown").items()]
    assert cities == [("Oslo", "21.00", "95%"), ("Lisbon", "1.000", "5%")]

    click(page, "RMSE")
    expect(page.locator(".chart")).to_have_accessible_name(re.compile("RMSE over 24h .* The highest is 14.87"))
    expect(page.locator(".chart .level")).to_have_count(0)


def test_thousand_models_can_be_paged_sorted_and_filtered(project, sqlite, page):
    orders = Orders(sqlite, [f"eta-{number}" for number in range(1000)], hours=2)
    orders.degrade(model="eta-777")
    page.goto(started(project, **orders.source()).url)
    assert list(table(page, "#models")) == [f"eta-{number}" for number in range(50)]
    click(page, "Next")
    assert list(table(page, "#models")) == [f"eta-{number}" for number in range(50, 100)]
    click(page, "MAE")
    assert next(iter(table(page, "#models"))) == "eta-777"
    page.get_by_label("Filter by name").fill("ETA-77")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert list(table(page, "#models")) == [f"eta-{n}" for n in (777, 77, *range(770, 777), 778, 779)]


def test_ten_years_make_a_small_page_that_keeps_a_spike_of_one_hour(project, sqlite, page):
    orders = Orders(sqlite, hours=10 * 365 * 24)
    orders.degrade(range(54_321, 54_322))
    page.goto(started(project, **orders.source(windows=["1h", "7d"], segments=[])).url + "/model?source=s&name=eta")
    expect(page.locator(".chart")).to_have_accessible_name(re.compile("The highest is 2.000"))
    click(page, "all")
    labels = page.locator(".chart .y").all_text_contents()
    curve, frame = (page.locator(part).evaluate(BOX) for part in (".chart path", ".chart"))
    assert curve["height"] / frame["height"] * float(labels[-1]) == pytest.approx(11 - 2, abs=0.2)
    assert len(page.content()) < 50_000
    expect(page.locator("figcaption")).not_to_contain_text("Only the newest")


def test_chart_says_when_it_leaves_out_the_oldest_history(project, sqlite):
    orders = Orders(sqlite)
    orders.add(["eta"], [12 * 365 * 24])
    daemon = started(project, **orders.source())
    assert "Only the newest 100,000 buckets" in http_get(f"{daemon.url}/model?source=s&name=eta&span=all")


def test_names_stay_text_and_lead_to_their_own_page(project, sqlite, page):
    names = ["<script>alert(1)</script>", '"><img src=x>', "it's a&b=c#d?+%41", "two\nlines", "模型/../ß", "{{ 7*7 }}"]
    city = '<b>"Осло"</b>\n'
    orders = Orders(sqlite, names, cities=("Lisbon", city))
    orders.degrade()
    daemon = started(project, **orders.source(alerts=[MAE_HIGH | {"name": "<i>high</i>", "by": "city"}]))
    page.goto(daemon.url)
    links = dict(page.locator("#models tbody a").evaluate_all("links => links.map(a => [a.textContent, a.href])"))
    assert sorted(links) == sorted(names)
    for name, link in links.items():
        page.goto(link)
        assert page.locator("h1").text_content() == name
        assert page.locator(".breakdown tbody th").all_text_contents() == [city, "Lisbon"]
        expect(page.locator("script, img, b, i")).to_have_count(0)
    page.goto(f"{daemon.url}/?{urlencode({'q': names[1], 'source': names[1]})}")
    assert list(table(page, "#models")) == [names[1]]
    expect(page.locator("script, img, b, i")).to_have_count(0)


def test_pages_follow_the_colour_scheme_and_fit_a_phone(project, sqlite, page):
    name = "a_long_name_" * 12
    orders = Orders(sqlite, [name])
    orders.degrade()
    daemon = started(project, **orders.source(alerts=[MAE_HIGH]))
    page.set_viewport_size({"width": 375, "height": 700})
    for path in ("/", f"/model?source=s&name={name}"):
        page.goto(daemon.url + path)
        assert page.evaluate("document.documentElement.scrollWidth") == 375
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        red = int(re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])
        assert (red > 128) == (scheme == "light")


def test_pages_say_that_the_store_is_down_and_keep_the_last_values(project, sqlite, new_db, postgres, page):
    daemon = started(project, {"store": new_db("postgres").url}, **Orders(sqlite).source())
    with postgres.stopped():
        wait_until(lambda: "The store is failing" in http_get(daemon.url))
        page.goto(daemon.url)
        click(page, "eta")
        expect(page.locator("#problem")).to_contain_text("cannot be shown: store 127.0.0.1/")
        assert table(page, "#figures")["MAE"]["24h"] == "2.000"
    wait_until(lambda: "Nothing is firing" in http_get(daemon.url))


def test_pages_that_wait_for_a_frozen_store_leave_the_gauges_served(project, sqlite, new_db, postgres):
    daemon = started(project, {"store": new_db("postgres").url}, **Orders(sqlite).source())
    with ThreadPoolExecutor(10) as pool, postgres.frozen():
        pages = as_completed([pool.submit(http_get, f"{daemon.url}/model?source=s&name=eta") for _ in range(10)])
        assert "the store is busy" in next(pages).result()
        assert daemon.gauges().value("mae", window="24h") == 2


def test_every_view_renders_for_models_with_next_to_no_data(project, sqlite):
    orders = Orders(sqlite, ["one-hour", "perfect", "huge", "unanswered", ""], hours=1)
    changes = {"perfect": "p = 0, y = 0", "huge": "p = -1e90", "unanswered": "y = NULL"}
    sqlite.execute(*(f"UPDATE orders SET {change} WHERE model = '{model}'" for model, change in changes.items()))
    daemon = started(project, **orders.source(drift=True))
    for name in ("one-hour", "", *changes):
        for metric in ("mae", "n", "bias", "mape", "r2", "matched", "no-such-metric"):
            assert "Alert log" in http_get(f"{daemon.url}/model?source=s&name={name}&metric={metric}&span=all")
    for query in ("page=99", "page=x", "sort=-mase", "sort=-change", "window=%FF", "show=retired"):
        assert "Sources" in http_get(f"{daemon.url}/?{query}")
    with pytest.raises(urllib.error.HTTPError, match="404"):
        http_get(f"{daemon.url}/model?source=s&name=absent")
