"""Writes the Grafana dashboards: `make dashboards`, or `generate.py [DIRECTORY]`."""

import json
import sys
from pathlib import Path
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.common import BigValueGraphMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

TAG = "model-monitor"
DATASOURCE = models.DataSourceRef(type_val="prometheus", uid="${datasource}")
Panel = stat.Panel | table.Panel | timeseries.Panel
NONE_IS_GOOD, NONE_IS_BAD = {0: "green", 1: "red"}, {0: "red", 1: "green"}


def gauge(name: str, *variables: str) -> str:
    """A selector narrowed by the job and the given dashboard variables."""
    # Grafana's default escaping breaks on double quotes. A regex in a raw string takes all but a backtick.
    matchers = ", ".join(f"{label}=~`${{{label}:regex}}`" for label in ("job", *variables))
    return f"model_monitor_{name}{{{matchers}}}"


def past(selector: str) -> str:
    """Backfilled samples lie a bucket apart, and a plain selector misses all but those just before a step."""
    return f"last_over_time({selector}[$__rate_interval])"


def by(labels: str, expression: str) -> str:
    """One series for each value of the labels, however many daemons serve it."""
    return f"max by ({labels}) ({expression})"


def variable(label: str, selector: str, *, many: bool = False) -> dashboard.QueryVariable:
    result = (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(DATASOURCE)
        .query(f"label_values({selector}, {label})")
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(models.VariableSort.ALPHABETICAL_ASC)
    )
    if many:
        # "All" also matches series without the label, such as backfilled history, which has no job.
        everything = models.VariableOption(selected=True, text="All", value="$__all")
        result.multi(True).include_all(True).all_value("(?s:.*)").current(everything)
    return result


def describe(panel: Panel, title: str, description: str, unit: str, width: int, height: int) -> Panel:
    return panel.title(title).description(description).unit(unit).datasource(DATASOURCE).span(width).height(height)


def instant(expression: str, ref_id: str = "A") -> prometheus.Dataquery:
    return prometheus.Dataquery().expr(expression).instant().ref_id(ref_id)


def number(title: str, description: str, unit: str, expression: str, colours: dict[int, str] | None = None) -> Panel:
    """`colours` holds from each value on. Grafana paints "No data" as the step below them all, so that is not green."""
    steps = [models.Threshold(color="orange" if colours else "text")]
    steps += [models.Threshold(value=value, color=colour) for value, colour in (colours or {}).items()]
    return (
        describe(stat.Panel(), title, description, unit, 6, 4)
        .graph_mode(BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(steps))
        .with_target(instant(expression))
    )


def graph(title: str, description: str, unit: str, lines: dict[str, str]) -> Panel:
    """`lines` maps each legend to its query."""
    panel = describe(timeseries.Panel(), title, description, unit, 12, 8)
    panel.legend(common.VizLegendOptions().show_legend(True))
    panel.span_nulls(False)  # an outage is a gap, and backfilled samples that lie steps apart are dots
    for ref_id, (legend, expression) in zip(ascii_uppercase, lines.items(), strict=False):
        panel.with_target(prometheus.Dataquery().expr(expression).range().legend_format(legend).ref_id(ref_id))
    return panel


def sources_failing() -> Panel:
    """A daemon that has stopped cycling still serves its last `source_up`."""
    age = f"time() - {by('source', gauge('last_success_timestamp_seconds', 'source'))}"
    stuck = f"({age} > bool 3 * {by('source', gauge('interval_seconds', 'source'))} + 600) == 1"
    failing = f"sum({stuck} or 1 - min by (source) ({gauge('source_up', 'source')}))"
    description = "Sources whose last cycle failed, or whose cycles have stopped. Their figures are old."
    return number("Sources failing", description, "short", failing, NONE_IS_GOOD)


def listing(title: str, description: str, columns: dict[str, tuple[str, str]]) -> Panel:
    """A row for each set of labels. `columns` maps a heading to its unit and query; the heading "" hides it."""
    panel = describe(table.Panel(), title, description, "none", 24, 8).show_header(True)
    hidden, headings = {"Time": True}, {}
    for ref_id, (heading, (unit, expression)) in zip(ascii_uppercase, columns.items(), strict=False):
        panel.with_target(instant(expression, ref_id).format(PromQueryFormat.TABLE))
        field = f"Value #{ref_id}" if len(columns) > 1 else "Value"
        if heading:
            headings[field] = heading
            panel.override_by_name(heading, [models.DynamicConfigValue("unit", unit)])
        else:
            hidden[field] = True
    organize = {"excludeByName": hidden, "renameByName": headings}
    panel.with_transformation(models.DataTransformerConfig(id_val="merge", options={}))
    return panel.with_transformation(models.DataTransformerConfig(id_val="organize", options=organize))


def link_to_model(panel: Panel, window: str) -> Panel:
    url = (
        f"/d/{TAG}-model?${{__url_time_range}}&${{datasource:queryparam}}&${{job:queryparam}}&{window}"
        "&var-source=${__data.fields.source:percentencode}&var-model=${__data.fields.model:percentencode}"
    )
    return panel.override_by_name("model", [models.DynamicConfigValue("links", [{"title": "Open", "url": url}])])


def board(name: str, title: str, variables: list[dashboard.QueryVariable], panels: list[Panel]) -> dashboard.Dashboard:
    others = dashboard.DashboardLink("Model monitor").type(models.DashboardLinkType.DASHBOARDS).tags([TAG])
    result = (
        dashboard.Dashboard(f"Model monitor / {title}")
        .uid(f"{TAG}-{name}")
        .tags([TAG])
        .time("now-6h", "now")
        .refresh("1m")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .link(others.keep_time(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(variable("job", "model_monitor_build_info", many=True))
    )
    for each in variables:
        result.with_variable(each)
    for position, panel in enumerate(panels, 1):
        result.with_panel(panel.id(position))
    return result


def fleet() -> dashboard.Dashboard:
    def per_model(name: str) -> str:
        return by("source, model", gauge(name, "source", "window"))

    def top(name: str, function: str = "topk") -> dict[str, str]:
        return {
            "{{source}} / {{model}}": f"{function}(10, {by('source, model', past(gauge(name, 'source', 'window')))})"
        }

    alerts = by("source, model, alert, severity, metric, window, segment, value", gauge("alert_firing", "source"))
    age = f"time() - {by('source, model', gauge('window_end_timestamp_seconds', 'source'))}"
    models_table = {
        "Pairs": ("short", per_model("pairs")),
        "MAE": ("short", per_model("mae")),
        "RMSE": ("short", per_model("rmse")),
        "Bias": ("short", per_model("bias")),
        "WAPE": ("percentunit", per_model("wape_ratio")),
        "Matched": ("percentunit", per_model("matched_ratio")),
        "Window ended": ("s", f"clamp_min({age}, 0)"),
    }
    firing = listing("Firing", "What fires now. The status page says why.", {"": ("none", f"{alerts} == 1")})
    every_model = listing("Every model", "Errors over the window, and how long ago it ended.", models_table)
    variables = [
        variable("source", gauge("interval_seconds"), many=True),
        variable("window", gauge("pairs", "source")),
    ]
    panels = [
        number("Models", "Models with gauges in this window.", "short", f"count({per_model('pairs')})"),
        number("Pairs", "Pairs scored in the window, over all models.", "short", f"sum({per_model('pairs')})"),
        number("Alerts firing", "Rules and built-in alerts that fire now.", "short", f"sum({alerts})", NONE_IS_GOOD),
        sources_failing(),
        link_to_model(firing, "var-window=${__data.fields.window}"),
        link_to_model(every_model, "${window:queryparam}"),
        graph("Highest WAPE", "The top ten. WAPE compares across targets.", "percentunit", top("wape_ratio")),
        graph(
            "Least matched",
            "The ten models with the lowest share of predictions that have an actual.",
            "percentunit",
            top("matched_ratio", "bottomk"),
        ),
    ]
    return board("fleet", "Fleet", variables, panels)


def model() -> dashboard.Dashboard:
    def value(name: str) -> str:
        return f"max({gauge(name, 'source', 'model', 'window')})"

    def line(name: str) -> str:
        return f"max({past(gauge(name, 'source', 'model', 'window'))})"

    def breakdown(name: str) -> dict[str, str]:
        return {"{{value}}": by("value", past(gauge(f"segment_{name}", "source", "model", "window", "segment")))}

    def columns(name: str) -> dict[str, str]:
        return {"{{column}}": by("column", gauge(f"input_{name}", "source", "model"))}

    def alerts(name: str) -> str:
        return by("alert, metric, window, segment, value", gauge(name, "source", "model"))

    any_percentile = gauge("", "source", "model", "window").replace(
        "model_monitor_{", '{__name__=~"model_monitor_p[0-9_]+", '
    )
    percentiles = by("__name__", past(any_percentile))
    delay = f"max({gauge('actuals_delay_seconds', 'source', 'model')})"
    age = f"clamp_min(time() - max({gauge('window_end_timestamp_seconds', 'source', 'model')}), 0)"
    variables = [
        variable("source", gauge("pairs")),
        variable("model", gauge("pairs", "source")),
        variable("window", gauge("pairs", "source")),
        variable("segment", gauge("segment_pairs", "source")),
    ]
    panels = [
        number("MAE", "Mean absolute error, in the target's unit.", "short", value("mae")),
        number("WAPE", "MAE relative to the size of the target.", "percentunit", value("wape_ratio")),
        number("R²", "1 is perfect, and 0 is no better than the mean.", "none", value("r2")),
        number("Window ended", "How long ago. It grows while no new pair arrives.", "s", age),
        graph("Error", "In the target's unit.", "short", {"MAE": line("mae"), "RMSE": line("rmse")}),
        graph(
            "Relative error",
            "MAPE leaves out pairs whose actual is 0.",
            "percentunit",
            {"WAPE": line("wape_ratio"), "MAPE": line("mape_ratio"), "sMAPE": line("smape_ratio")},
        ),
        graph("Bias", "Above 0, the model predicts too much.", "short", {"Bias": line("bias")}),
        graph(
            "MAE by window",
            "A short window above the long ones is a recent rise.",
            "short",
            {"{{window}}": by("window", past(gauge("mae", "source", "model")))},
        ),
        graph("Alerts", "1 while firing.", "none", {"{{alert}} {{value}}": alerts("alert_firing")}),
        graph(
            "Thresholds",
            "Each in the unit of its metric. Drift has none while it learns.",
            "short",
            {"{{alert}}: {{metric}} {{window}} {{value}}": alerts("alert_threshold")},
        ),
        graph(
            "MAE by $segment", "The values with gauges of their own; the rest is (other).", "short", breakdown("mae")
        ),
        graph("Pairs by $segment", "A shift in the mix moves the overall error too.", "short", breakdown("pairs")),
        graph(
            "Pairs",
            "Pairs scored, and pairs left out with the reason.",
            "short",
            {
                "scored": line("pairs"),
                "left out: {{reason}}": by("reason", gauge("excluded_pairs", "source", "model", "window")),
            },
        ),
        graph("Matched", "Share of predictions with an actual.", "percentunit", {"Matched": line("matched_ratio")}),
        graph("Percentiles", "Of the absolute error. It needs `percentiles`.", "short", {"{{__name__}}": percentiles}),
        graph(
            "Against the benchmark", "Below 1 beats it. It needs `forecast.benchmark`.", "none", {"rMAE": line("rmae")}
        ),
        graph("Predictions", "In the window. It needs no actuals.", "short", {"Predictions": line("predictions")}),
        graph("Mean prediction", "Over the window. It needs no actuals.", "short", {"Mean": line("prediction_mean")}),
        graph("Input scores", "How unlike its past each column is. `inputs` fires at 1.", "none", columns("score")),
        graph("NULL inputs", "Each column's share of the newest predictions.", "percentunit", columns("null_ratio")),
        graph(
            "Delay of the actuals",
            "How long they usually take. There is none until it is learnt.",
            "s",
            {"Usual delay": delay},
        ),
    ]
    return board("model", "Model", variables, panels)


def health() -> dashboard.Dashboard:
    def per_source(name: str) -> str:
        return by("source", gauge(name, "source"))

    def increase(name: str, labels: str, span: str) -> str:
        return f"sum by ({labels}) (increase({gauge(name, 'source')}[{span}]))"

    def scrapes(name: str) -> dict[str, str]:
        # The range keeps a daemon in the panel after it has gone down.
        return {"{{instance}}": f"{name} and on (job, instance) last_over_time({gauge('build_info')}[1h])"}

    age = f"time() - {per_source('last_success_timestamp_seconds')}"
    answering, leaders = f"count({gauge('build_info')}) or vector(0)", f"sum({gauge('leader')}) or vector(0)"
    daemons = f"{gauge('leader')} * on (job, instance) group_left (version) {gauge('build_info')}"
    panels = [
        number("Daemons", "Daemons that answer a scrape.", "short", answering, NONE_IS_BAD),
        number("Leaders", "Daemons that write. Each store needs one.", "short", leaders, NONE_IS_BAD),
        sources_failing(),
        number("Oldest success", "The longest that a source has gone without a good cycle.", "s", f"max({age})"),
        graph("Time since success", "It should stay near the interval.", "s", {"{{source}}": age}),
        graph(
            "Cycle duration",
            "A cycle that nears its interval needs an index: run `model-monitor check`.",
            "s",
            {"{{source}}": per_source("cycle_duration_seconds"), "{{source}} interval": per_source("interval_seconds")},
        ),
        graph(
            "Cycles",
            "Cycles in the last 10 minutes, by result.",
            "short",
            {"{{source}} {{result}}": increase("cycles_total", "source, result", "10m")},
        ),
        graph(
            "Audit repairs",
            "Repairs in the last hour: changes in the source that `arrived` did not show.",
            "short",
            {"{{source}}": increase("audit_repairs_total", "source", "1h")},
        ),
        graph("Scrapes answered", "0 while a daemon is down.", "none", scrapes("up")),
        graph("Series", "Samples in one scrape.", "short", scrapes("scrape_samples_scraped")),
        listing(
            "Every daemon", "Version and role.", {"Leader": ("bool_yes_no", by("job, instance, version", daemons))}
        ),
    ]
    return board("health", "Health", [variable("source", gauge("interval_seconds"), many=True)], panels)


def main(directory: Path) -> None:
    for build in (fleet, model, health):
        content = json.loads(JSONEncoder().encode(build().build()))
        (directory / f"{build.__name__}.json").write_text(json.dumps(content, indent=2, sort_keys=True) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "dashboards")
