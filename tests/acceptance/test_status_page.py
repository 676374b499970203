"""The status page, in real Chromium."""

import json
import re
import time
import urllib.error
from datetime import UTC, datetime
from random import Random
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.browser import browser, click, page, started, table  # noqa: F401
from tests.orders import MAE_HIGH, Orders
from tests.servers import http_get, wait_until

pytestmark = pytest.mark.slow
# ruff: noqa: F811
BOX = "element => element.getBoundingClientRect().toJSON()"


def edges(page, selector):
    """Of a part of the chart, as shares of the chart's width and height."""
    part, frame = (page.locator(each).first.evaluate(BOX) for each in (f".chart {selector}", ".chart"))
    across = {side: (part[side] - frame["left"]) / frame["width"] for side in ("left", "right")}
    return across | {side: (part[side] - frame["top"]) / frame["height"] for side in ("top", "bottom")}


def minute(instant):
    return datetime.fromtimestamp(instant, UTC).strftime("%Y-%m-%d %H:%M")


def test_overview_shows_what_fires_and_why_and_where_every_model_stands(project, sqlite, page):
    orders = Orders(sqlite, ["healthy", "broken"], hours=24 * 40)
    orders.add(["young"], range(2))
    orders.add(["lagging"], range(72, 96))
    orders.add(["switched-off"], range(500, 600))
    orders.degrade(model="broken")
    page.goto(started(project, **orders.source(alerts=[MAE_HIGH], drift=True, stale_after="30d")).url)

    expect(page.locator("h1")).to_have_text("3 alerts firing")
    assert sorted(page.locator("#alerts strong").all_text_contents()) == ["drift", "inputs", "mae_high"]
    expect(page.locator("#alerts")).to_contain_text("mae over 24h is 11, above the threshold of 5 (48 pairs)")
    rows = table(page, "#models")
    assert list(rows) == ["broken", "lagging", "young", "healthy"]
    assert [rows["broken"][key] for key in ("Pairs", "MAE", "RMSE", "MAPE")] == ["48", "11.00", "14.87", "11.0%"]
    assert rows["broken"]["WAPE"] == "11.0%"
    assert rows["broken"]["Change"] == f"{11 / ((11 + 6 * 2) / 7) - 1:+.0%}"
    assert (rows["healthy"]["State"], rows["young"]["State"]) == ("ok", "drift still learning")
    assert rows["lagging"]["Window end"] == "3d ago"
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
    cities = [(city, row["MAE"], row["Share of the rise"]) for city, row in table(page, ".breakdown").items()]
    assert cities == [("Oslo", "21.00", "100%"), ("Lisbon", "1.000", "0%")]

    click(page, "RMSE")
    expect(page.locator(".chart")).to_have_accessible_name(re.compile("RMSE over 24h .* The highest is 14.87"))
    expect(page.locator(".chart .level")).to_have_count(0)


def test_alert_leads_to_the_value_that_rose_and_not_to_the_one_that_is_always_worst(project, sqlite, page):
    orders = Orders(sqlite, cities=("Paris", "Oslo"), hours=24 * 10)
    sqlite.execute("UPDATE orders SET p = CASE WHEN city = 'Paris' THEN 112 WHEN id < 48 THEN 106 ELSE 101.6 END")
    page.goto(started(project, **orders.source(alerts=[MAE_HIGH | {"above": 8}])).url)
    with page.expect_navigation():
        page.locator("#alerts a").click()
    expect(page.locator("#why")).to_contain_text("city = Oslo got worse (MAE 1.6 to 6")
    expect(page.locator("#why")).to_contain_text(project.json("explain", "eta")[0]["summary"])
    cities = [
        [city, *map(row.get, ("Share of the rise", "MAE before", "MAE"))]
        for city, row in table(page, ".breakdown").items()
    ]
    assert cities == [["Oslo", "100%", "1.600", "6.000"], ["Paris", "0%", "12.00", "12.00"]]


def test_chart_gives_a_time_and_a_value_to_the_pointer_a_finger_and_the_keys(project, sqlite, page):
    orders = Orders(sqlite)
    orders.degrade()
    page.goto(started(project, **orders.source()).url + "/model?source=s&name=eta")
    chart, reading = page.locator(".chart"), page.locator(".reader output")
    width = chart.bounding_box()["width"]
    chart.hover(position={"x": 1, "y": 100})
    expect(reading).to_have_text(f"{minute(orders.end - 71 * 3600)} · 2.000")
    chart.tap(position={"x": width - 1, "y": 100})
    expect(reading).to_have_text(f"{minute(orders.end)} · 11.00")
    chart.press("ArrowLeft")
    expect(reading).to_have_text(f"{minute(orders.end - 3600)} · {(23 * 11 + 2) / 24:.2f}")
    chart.press("Home")
    chart.press("ArrowRight")
    drawn = page.inner_text("footer")
    expect(page.locator("footer")).not_to_have_text(drawn)
    expect(reading).to_have_text(f"{minute(orders.end - 70 * 3600)} · 2.000")
    expect(chart).to_be_focused()


def test_past_span_has_a_link_its_own_figures_and_what_backtest_finds_in_it(project, sqlite, page):
    orders = Orders(sqlite, hours=24 * 40)
    orders.degrade(range(24 * 20, 24 * 21))
    page.goto(started(project, **orders.source(alerts=[MAE_HIGH])).url + "/model?source=s&name=eta")
    assert [row["Share of error"] for row in table(page, ".breakdown").values()] == ["75%", "25%"]
    for label, days in (("From", 22), ("to", 19)):
        page.get_by_label(label, exact=True).fill(minute(orders.end - days * 86400).replace(" ", "T"))
    with page.expect_navigation():
        page.get_by_role("button", name="Show").click()
    page.goto(page.get_by_role("link", name="Link to this span").evaluate("link => link.href"))

    expect(page.locator(".chart")).to_have_accessible_name(re.compile("The highest is 11.00"))
    assert table(page, "#figures")["MAE"] == {"This span": "5.000", "Last 24h": "2.000", "Last 7d": "2.000"}
    # Each bad hour adds 9/24 to the window's MAE of 2, so the ninth takes it past 5.
    expect(page.locator("#backtest li")).to_contain_text([minute(orders.end - 21 * 86400 + 9 * 3600)])
    expect(page.locator("#why")).to_contain_text("city = Oslo")
    assert edges(page, ".band.replayed")["left"] == pytest.approx((24 + 9) / 72, abs=0.02)
    click(page, "Earlier")
    expect(page.locator("#backtest")).to_contain_text("Nothing would have fired")

    box = page.locator(".chart").bounding_box()
    page.mouse.move(box["x"] + 1, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 3 / 1.02, box["y"] + 50)
    with page.expect_navigation():
        page.mouse.up()
    assert table(page, "#figures")["Pairs"]["This span"] == "48"


def test_chart_stays_readable_with_one_outlier_and_with_millions(project, sqlite, page):
    orders = Orders(sqlite, ["outlier", "millions"], hours=24 * 7)
    sqlite.execute(
        "UPDATE orders SET p = 100 + 1e6 * (p - 100) WHERE model = 'millions'",
        "UPDATE orders SET p = p + 2 WHERE model = 'outlier' AND id < 100",
        "UPDATE orders SET p = 48e6 WHERE model = 'outlier' AND id = 200",
    )
    url = started(project, **orders.source()).url
    page.goto(f"{url}/model?source=s&name=outlier")
    assert page.locator(".chart .y").all_text_contents() == ["0", "2", "4", "6"]
    expect(page.locator(".chart .peak")).to_have_text("▲ 1,000,000")
    click(page, "Show all of it")
    expect(page.locator(".chart .peak")).to_have_count(0)
    assert "1M" in page.locator(".chart .y").all_text_contents()

    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(f"{url}/model?source=s&name=millions")
    assert page.locator(".chart .y").all_text_contents() == ["0", "500k", "1M", "1.5M", "2M"]
    card = page.locator("#history").bounding_box()
    assert all(label.bounding_box()["x"] > card["x"] for label in page.locator(".chart .y").all())
    click(page, "MAPE")
    expect(page.locator(".key.curve")).to_have_text("Mean absolute percentage error")


def test_alert_of_today_is_not_drawn_on_old_data(project, sqlite, page):
    orders = Orders(sqlite, hours_ago=24 * 2376)
    orders.degrade()
    page.goto(started(project, **orders.source(alerts=[MAE_HIGH])).url + "/model?source=s&name=eta")
    expect(page.locator("#lead")).to_contain_text("6 years ago")
    expect(page.locator("#log")).to_contain_text("mae_high")
    expect(page.locator(".chart .band")).to_have_count(0)


def test_muted_span_is_shaded_and_listed_for_the_models_that_it_names(project, sqlite, page):
    orders = Orders(sqlite, ["eta", "other"], hours=101)
    span = {"from": minute(orders.end - 75 * 3600), "to": minute(orders.end - 50 * 3600)}
    url = started(project, **orders.source(mute=[span | {"models": ["et*"], "reason": "Christmas"}])).url
    page.goto(f"{url}/model?source=s&name=eta")
    expect(page.locator("#mutes")).to_contain_text(f"{span['from']} to {span['to']} Christmas")
    assert list(edges(page, ".band.muted").values())[:2] == pytest.approx([0.25, 0.5], abs=0.02)
    page.goto(f"{url}/model?source=s&name=other")
    expect(page.locator("#mutes, .band")).to_have_count(0)


def test_held_alert_gives_the_present_value(project, sqlite, page):
    orders = Orders(sqlite)
    orders.degrade()
    url = started(project, **orders.source(alerts=[MAE_HIGH | {"keep_firing_for": "1h"}])).url
    orders.recover()
    for path in ("/", "/model?source=s&name=eta"):
        page.goto(url + path)
        told = ["Now mae is 2, against a threshold of 5. It has recovered", "When it began: mae over 24h is 11"]
        expect(page.locator("#alerts p")).to_contain_text(told)


def test_hours_that_wait_for_slow_actuals_are_drawn_as_provisional(project, sqlite, page):
    """A third each of the actuals takes 4, 10 and 16 hours, and the slower they are, the larger is their error."""
    now = time.time()
    rows = [(number, now - 300 * number, 4 + number % 3 * 6) for number in range(1, 12 * 24 * 20)]
    sqlite.create("p", "id int, t float, p float", [(number, at, 100) for number, at, _ in rows], "id")
    come = [(number, 100 + hours, at + hours * 3600) for number, at, hours in rows if at + hours * 3600 < now]
    sqlite.create("a", "id int, y float, came float", come, "id")
    predictions = {"table": "p", "key": "id", "time": "t", "value": "p", "arrived": "t"}
    actuals = {"table": "a", "key": "id", "value": "y", "arrived": "came"}
    page.goto(started(project, url=sqlite.url, predictions=predictions, actuals=actuals).url)
    with page.expect_navigation():
        page.locator("#models tbody a").click()
    expect(page.locator("#lead")).to_contain_text(re.compile(r"actuals usually take (9\.\d|10(\.\d)?)h"))
    points = json.loads(page.locator(".chart").get_attribute("data-points"))
    settled, provisional = ([p for p in points if ("provisional" in p[3]) == wanted] for wanted in (False, True))
    assert (float(settled[-1][3]), (now - settled[-1][2]) / 3600) == (
        pytest.approx(10, abs=0.1),
        pytest.approx(17, abs=2),
    )
    assert provisional[-1][2] > now - 5 * 3600
    assert edges(page, "path.provisional")["left"] == pytest.approx(edges(page, "path")["right"], abs=0.005)


def test_purged_span_is_marked_and_listed(project, sqlite, page):
    orders = Orders(sqlite, hours=100)
    project.configure(**orders.source()).once()
    sqlite.execute("DELETE FROM orders WHERE id >= 120")
    project.once()
    page.goto(project.start().url + "/model?source=s&name=eta")
    span = f"{minute(orders.end - 100 * 3600)} to {minute(orders.end - 60 * 3600)}"
    expect(page.locator("#departed li")).to_have_text([f"{span}: 80 pairs still count, as they look purged."])
    assert edges(page, ".band.departed")["right"] == pytest.approx(0.39, abs=0.02)


def test_model_without_actuals_shows_its_predictions_and_the_input_that_broke(project, sqlite, page):
    end, random = time.time() // 3600 * 3600, Random(1)
    times = [end - 60 * minutes for minutes in range(21 * 24 * 60, 0, -1)]
    rows = [(at, at, 30, random.choice("ab") if at < end - 30 * 3600 else "<b>", random.random()) for at in times]
    sqlite.create("p", "id int, t float, p float, kind text, load float", rows, "id")
    predictions = {"table": "p", "key": "id", "time": "t", "value": "p", "features": ["kind", "load"]}
    page.goto(started(project, url=sqlite.url, predictions=predictions).url)
    with page.expect_navigation():
        page.locator("#models tbody a").click()

    expect(page.locator(".chart")).to_have_accessible_name(re.compile("Prediction mean .* The highest is 30.00"))
    assert table(page, "#figures")["Predictions"]["24h"] == "1,440"
    expect(page.locator("#inputs .firing strong")).to_have_text(["kind"])
    bars = [
        re.fullmatch(r"(.+): (.+)%, usually (.+)%", text)
        for text in page.locator("#inputs .firing title").all_text_contents()
    ]
    shares = {bar[1]: (float(bar[2]), round(float(bar[3]), -1)) for bar in bars}
    assert shares.pop('"a"') == shares.pop('"b"') == (0, 50)
    assert list(shares.values()) == [(100, 0)]
    expect(page.locator("#page b")).to_have_count(0)


def test_percentile_is_plotted_and_given_for_a_span(project, sqlite, page):
    orders = Orders(sqlite)
    orders.degrade(range(24, 48))
    url = started(project, **orders.source(percentiles=[90])).url
    page.goto(f"{url}/model?source=s&name=eta&metric=p90&from=2001-01-01")
    figures = table(page, "#figures")["P90"]
    assert [float(figures[key]) for key in ("This span", "Last 24h")] == pytest.approx([21, 3], rel=0.03)
    points = json.loads(page.locator(".chart").get_attribute("data-points"))
    assert max(float(words) for *_, words in points) == pytest.approx(21, rel=0.03)


def test_filter_finds_names_with_or_without_their_accents(project, sqlite, page):
    url = started(
        project, **Orders(sqlite, ["São Paulo", "Zu\u0308rich", "Tromsø", "Łódź", "cafe"], hours=1).source()
    ).url
    for typed, name in {
        "sao": "São Paulo",
        "ZÜR": "Zu\u0308rich",
        "tromso": "Tromsø",
        "lodz": "Łódź",
        "café": "cafe",
    }.items():
        page.goto(f"{url}/?{urlencode({'q': typed})}")
        assert list(table(page, "#models")) == [name]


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
    expect(page.locator("#models tbody th")).to_have_text([f"eta-{n}" for n in (777, 77, *range(770, 777), 778, 779)])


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
        expect(page.locator("#page script, img, b, i")).to_have_count(0)
    page.goto(f"{daemon.url}/?{urlencode({'q': names[1]})}")
    assert list(table(page, "#models")) == [names[1]]
    expect(page.locator("#page script, img, b, i")).to_have_count(0)
    assert page.goto(f"{daemon.url}/?{urlencode({'source': names[1]})}").status == 404
    expect(page.locator("main")).to_contain_text(f'There is no source "{names[1]}". Choose from: s.')


def test_pages_follow_the_colour_scheme_and_fit_a_phone(project, sqlite, page):
    name = "a_long_name_" * 12
    orders = Orders(sqlite, [name])
    orders.degrade()
    daemon = started(project, **orders.source(alerts=[MAE_HIGH]))
    page.set_viewport_size({"width": 375, "height": 700})
    for path in ("/", f"/model?source=s&name={name}"):
        page.goto(daemon.url + path)
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        assert page.locator(".scroll").evaluate_all("all => all.every(each => each.scrollWidth <= each.clientWidth)")
    page.goto(daemon.url)
    assert page.locator("#models tbody tr").inner_text().split() == [name, "firing", "11.00"]
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        red = int(re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])
        assert (red > 128) == (scheme == "light")


def test_pages_say_that_the_store_is_down_and_keep_the_last_values(project, sqlite, new_db, postgres, page):
    daemon = started(project, {"store": new_db("postgres").url}, **Orders(sqlite).source())
    with postgres.stopped():
        wait_until(lambda: "The store is failing" in http_get(daemon.url))
        page.goto(daemon.url)
        expect(page.get_by_role("alert")).to_contain_text("The source s is not being updated")
        click(page, "eta")
        expect(page.locator("#problem")).to_contain_text("cannot be shown: store 127.0.0.1/")
        assert table(page, "#figures")["MAE"]["24h"] == "2.000"
    wait_until(lambda: "Nothing is firing" in http_get(daemon.url))


def test_every_view_renders_for_models_with_next_to_no_data(project, sqlite):
    orders = Orders(sqlite, ["one-hour", "perfect", "huge", "unanswered", ""], hours=1)
    changes = {"perfect": "p = 0, y = 0", "huge": "p = -1e90", "unanswered": "y = NULL"}
    sqlite.execute(*(f"UPDATE orders SET {change} WHERE model = '{model}'" for model, change in changes.items()))
    daemon = started(project, **orders.source(drift=True, percentiles=[50]))
    for name in ("one-hour", "", *changes):
        for metric in ("mae", "n", "bias", "mape", "r2", "matched", "p50", "predictions", "no-such-metric"):
            assert "Alert log" in http_get(f"{daemon.url}/model?source=s&name={name}&metric={metric}&span=all")
    for query in ("page=99", "page=x", "sort=-mase", "sort=-change", "window=%FF", "show=retired"):
        assert "Sources" in http_get(f"{daemon.url}/?{query}")
    for span in (
        "from=1970-01-01",
        "to=1970-01-01",
        "from=9000-01-01",
        "from=0001-01-01&to=9999-01-01",
        "to=0001-01-01",
    ):
        assert "Backtest" in http_get(f"{daemon.url}/model?source=s&name=one-hour&{span}")
    for span in ("from=yesterday", "from=2024-02-01&to=2024-01-01"):
        with pytest.raises(urllib.error.HTTPError, match="400") as refusal:
            http_get(f"{daemon.url}/model?source=s&name=one-hour&{span}")
        assert b"<p>from: " in refusal.value.read()
    with pytest.raises(urllib.error.HTTPError, match="404"):
        http_get(f"{daemon.url}/model?source=s&name=absent")
