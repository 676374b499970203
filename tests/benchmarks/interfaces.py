"""Each question through each interface, on SQLite: python -m tests.benchmarks.interfaces [PREDICTIONS]

At the default size, `hourly` is ten years of hourly buckets, and `forecast` is 10,000 daily series with their times
as text. Each is also timed at a tenth of that. A second model has predicted the newest twentieth.
"""

import shlex
from functools import partial
from urllib.error import HTTPError
from urllib.parse import urlencode

import pandas as pd

import monitor
from tests.benchmarks.fleet import fetch
from tests.benchmarks.measure import command, duration, scratch_project, show, size_argument, timed
from tests.benchmarks.shapes import END, Shape, Tables, orders, short_series
from tests.world import Db

QUESTIONS = [  # the command, its arguments and its options
    ("report", [], {}),
    ("history", [], {"model": "m0", "window": "7d"}),
    ("alerts", [], {}),
    ("backtest", [], {"model": "m0"}),
    ("compare", ["m0", "m1"], {}),
    ("explain", ["m0"], {}),
    ("rank", ["m0"], {"by": "shop"}),
]
SERVED = ("report", "history", "alerts")


def hourly(predictions):
    return Shape(
        *orders(predictions, models=1, days=predictions * 3650 / 300_000), ["id"], settings={"segments": "shop"}
    )


def forecast(predictions):
    return short_series(predictions // 30)


def timings(project, shape):
    """Yields the question, the interface, and the seconds that it took."""
    rows = shape.p.assign(shop="s" + (shape.p.id % 3).astype(str))
    shape.p = pd.concat([rows, rows.tail(len(rows) // 20).assign(model="m1", v=lambda own: own.v + 1)])
    tables = Tables(Db("sqlite", f"sqlite:///{project.directory}/source.db"), project.directory, shape)
    tables.append(slice(-400, None))
    project.configure(tables.db, **tables.mapping(), audit="0s").once()

    for form in ("table", "json", "csv"):
        words = ["history", "--model=m0", f"--format={form}"]
        yield f"`{shlex.join(words)}`", "command", command(project, *words).seconds
    daemon = project.start()
    daemon.wait_for("source_up", 1, 120)
    with monitor.connect(project.config) as client:
        for name, arguments, options in QUESTIONS:
            words = [name, *arguments, *(f"--{key}={value}" for key, value in options.items())]
            yield (title := f"`{shlex.join(words)}`"), "command", command(project, *words).seconds
            yield title, "Python", timed(partial(getattr(client, name), *arguments, **options))
            if name in SERVED:
                yield title, "HTTP", timed(partial(fetch, f"{daemon.url}/api/v1/{name}?{urlencode(options)}"))
    url = f"{daemon.url}/api/v1/history?by={'horizon' if 'made' in rows else 'shop'}"
    yield "`history --by`, or its refusal", "HTTP", timed(partial(fetch_or_be_refused, url))
    yield "the overview", "page", timed(partial(fetch, daemon.url))
    yield "a model", "page", timed(partial(fetch, page := f"{daemon.url}/model?source=s&name=m0"))
    span = urlencode({"from": END - pd.Timedelta(days=9), "to": END - pd.Timedelta(days=2)})
    for title in ("a past span", "the same, refreshed"):
        yield title, "page", timed(partial(fetch, f"{page}&{span}"))


def fetch_or_be_refused(url):
    try:
        fetch(url)
    except HTTPError as error:
        if error.code != 422:
            raise


def main(predictions):
    inputs = [(shape, size) for shape in (hourly, forecast) for size in (predictions // 10, predictions)]
    cells = {}
    for shape, size in inputs:
        with scratch_project() as project:
            for question, interface, seconds in timings(project, shape(size)):
                cells.setdefault((question, interface), []).append(duration(seconds))
    show("question", "through", *(f"{shape.__name__}, {size:,}" for shape, size in inputs))
    show(*["---"] * (2 + len(inputs)))
    for head, times in cells.items():
        show(*head, *times)


if __name__ == "__main__":
    main(size_argument(300_000))
