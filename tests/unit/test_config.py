import re
import typing

import pytest
from pydantic import BaseModel

from monitor import config
from monitor.base.errors import ConfigError
from tests.world import ROOT

VALID = """
sources:
  - name: s
    url: postgres://me:hunter2@db/data
    predictions: {table: p, key: id, time: t, value: v}
    actuals: {table: a, value: v}
"""


@pytest.fixture
def load(tmp_path):
    def write_and_load(text):
        (tmp_path / "monitor.yaml").write_text(text)
        return config.load(tmp_path / "monitor.yaml")

    return write_and_load


def rule(text):
    return VALID + f"    alerts: [{{name: mine, {text}}}]"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (VALID + "    windos: [1h]", 'sources[0].windos: unknown key. Did you mean "windows"?'),
        (
            VALID.replace("value: v}", "valeu: v}", 1),
            'sources[0].predictions.valeu: unknown key. Did you mean "value"?',
        ),
        (VALID.replace("key: id, ", ""), "sources[0].predictions.key: is required"),
        (VALID + "    bucket: 1 hour", 'sources[0].bucket: "1 hour" is not a duration'),
        (VALID + "    windows: [90m]", "sources[0].windows: 90m is not a multiple of the bucket, 1h"),
        (VALID + "    bucket: 36h", "sources[0].bucket: must be whole seconds up to a day"),
        (VALID + "    timezone: Europe/Berln", 'Did you mean "Europe/Berlin"'),
        (VALID + "    drift: maybe", "sources[0].drift: must be true, false or"),
        (VALID + "    keep: 7d", "sources[0].keep: must be at least as long as the longest window"),
        (VALID + "    forecast: {season: 24h}", "sources[0].forecast: needs a key that includes the time"),
        (VALID + "    name: again", "line 7: sources[0] has a repeated or malformed key"),
        (VALID + "listen: everywhere", 'listen: "everywhere" is not an address'),
        (VALID + "notify: ['${NOT_SET_ANYWHERE}']", "notify[0]: the variable NOT_SET_ANYWHERE is not set"),
        (VALID + "notify: [${URL}]", 'put "${VAR}" in quotes'),
        (VALID + "store: mysql://me:hunter2@db/x", "store: must be a SQLite or a PostgreSQL URL"),
        (VALID + "store: sqlite://", "store: needs the path of a file"),
        (VALID.replace("postgres:", "postgers:"), 'Did you mean "postgres"'),
        (VALID.replace("hunter2", "a@hunter2"), 'sources[0].url: has an "@" in its password'),
        (VALID.replace("@db/", "@db:port/"), "sources[0].url: is not a database URL"),
        (VALID.replace("url: ", "url: 'x' "), "line 4: not valid YAML"),
        (VALID.replace("table: a", "file: 'gs://lake/a.csv'"), "s3://bucket/folder"),
        (VALID.replace("table: a", "url: x, table: a"), "actuals.url: is not a database URL"),
        (VALID.replace("time: t", "time: t, quantiles: {90: p90}"), "quantiles: the level 90 is outside (0, 1)"),
        (VALID.replace("table: a", "table: a, key: [x, y]"), "actuals.key: must have as many columns"),
        (rule("metric: mea, above: 1"), 'alerts[0].metric (rule "mine"): unknown metric "mea". Did you mean "mae"'),
        (rule("metric: mase, above: 1"), '(rule "mine"): mase needs forecast.season'),
        (rule("metric: mae, above: 1, rises: 5%"), '(rule "mine"): needs either limits (above, below) or changes'),
        (rule("metric: mae, above: 1, window: 2h"), '(rule "mine"): 2h is not among the windows: 24h, 7d, 30d'),
        (rule("metric: mae, above: 1, by: city"), '(rule "mine"): unknown breakdown "city"'),
        (rule("metric: mae, above: 10%"), "mae is not a ratio"),
        (rule("metric: mae, rises: 25"), "must be a share above the baseline, as in 25%"),
        (rule("metric: mae, rises: 5%, baseline: {from: 2024-01-01, to: soon}"), 'baseline.to (rule "mine"): "soon"'),
        (rule("metric: mae, above: 1, labels: {model: x}"), 'labels.model (rule "mine"): this name is reserved'),
        ("", "sources: is required"),
        ("- a list", "must be a mapping"),
        ("a: &a [*a]", "past the limit"),
        pytest.param("[" * 5000, "past the limit", id="deep"),
        pytest.param("#" * 1_000_001, "larger than the limit", id="large"),
    ],
)
def test_a_mistake_is_named_with_its_place_and_without_the_password(load, text, expected):
    with pytest.raises(ConfigError) as caught:
        load(text)
    assert expected in str(caught.value)
    assert "monitor.yaml" in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_defaults_variables_and_relative_paths(load, tmp_path, monkeypatch):
    monkeypatch.setenv("TABLE", "ml.p")
    settings = load(VALID.replace("table: p", 'table: "${TABLE}"') + "    segments: [no, 024]")
    source = settings.sources[0]
    assert settings.store.database == str(tmp_path / "monitor.db")
    assert (source.predictions.table, source.url.drivername) == ("ml.p", "postgresql+psycopg")
    assert (source.window_sizes, list(source.breakdowns)) == ({"24h": 24, "7d": 168, "30d": 720}, ["no", "024"])
    assert "hunter2" not in repr(settings)


@pytest.mark.parametrize(("bucket", "expected"), [("1w", ["1w", "4w", "13w"]), ("1mo", ["1mo", "3mo", "12mo"])])
def test_default_windows_fit_a_long_bucket(load, bucket, expected):
    assert list(load(VALID + f"    bucket: {bucket}").sources[0].window_sizes) == expected


def test_sources_can_share_keys_through_an_anchor(load):
    settings = load(VALID.replace("- name", "- &first\n    name") + "  - {<<: *first, name: other, bucket: 1d}")
    assert [(source.name, str(source.bucket)) for source in settings.sources] == [("s", "1h"), ("other", "1d")]


def test_the_store_may_not_be_a_source(load):
    with pytest.raises(ConfigError, match="never written to"):
        load(VALID.replace("postgres://me:hunter2@db/data", "sqlite:///./monitor.db"))


def keys_of(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = annotation.model_fields.items()
        return {key for name, field in fields for key in (field.alias or name, *keys_of(field.annotation))}
    return {key for argument in typing.get_args(annotation) for key in keys_of(argument)}


def test_the_manual_lists_exactly_the_keys_of_the_settings():
    first_cells = re.findall(r"^\| (`.+?) \|", (ROOT / "docs/configuration.md").read_text(), re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", " ".join(first_cells))) == keys_of(config.Settings)
