"""CSV and Parquet files as sources."""

import gzip
import logging
import os
import subprocess
import sys
from datetime import UTC, datetime
from unittest import mock

import duckdb
import pytest

from monitor.base.errors import SourceError
from monitor.source.files.csv import table as csv_table
from monitor.source.reader import Source
from tests.servers import wait_until
from tests.world import hour

HEADER = "model,id,time,forecast,actual"
# Errors of 34.5 and -0.75 on 2 and 13 January.
CLEAN = f"{HEADER}\n024,01,2024-01-02T10:00:00,1234.5,1200\n024,1,2024-01-13T11:00:00,10.25,11\n"


def configure(project, file="data.csv", actuals=None, source=None, **predictions):
    keys = {"file": file, "key": "id", "time": "time", "value": "forecast", "model": "model", **predictions}
    return project.configure(predictions=keys, actuals=actuals or {"value": "actual"}, **(source or {}))


def write(project, name, content):
    path = project.directory / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_parquet(project, name, query, options=""):
    with duckdb.connect() as connection:
        connection.execute(f"COPY ({query}) TO $${project.directory / name}$$ (FORMAT parquet{options})")
    return project.directory / name


def timed(first, second):
    return f'{HEADER}\n024,01,"{first}",1234.5,1200\n024,1,"{second}",10.25,11\n'


def numbered(*numbers, separator=";"):
    rows = [
        HEADER.split(","),
        ["024", "01", "2024-01-02 10:00", *numbers[:2]],
        ["024", "1", "2024-01-13 11:00", *numbers[2:]],
    ]
    return "".join(separator.join(row) + "\n" for row in rows)


def assert_clean(project):
    ((model, row),) = project.once().overall().items()
    assert (model, row["n"], row["start"], row["end"]) == ("024", 2, "2024-01-02T10:00:00Z", "2024-01-13T12:00:00Z")
    assert (row["sae"], row["bias"]) == pytest.approx((35.25, 16.875))


def refusal(project, status):
    result = project.call("run", "--once")
    assert (result.status, result.err.count("error")) == (status, 1), result.err
    return result.err


SPELLINGS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "two kinds of line end": CLEAN.replace("\n", "\r\n", 1),
    "no final line end": CLEAN.strip(),
    "padding": CLEAN.replace(",", " , "),
    "capitals": CLEAN.replace(HEADER, HEADER.upper()),
    "title": 'Forecasts, January\nExported by "me"\n\n' + CLEAN,
    "title over semicolons": "sep=;\nA, B, C, D, E, F\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("1200\n", "1200\n\n   \n,,,,\n") + ",,,,\n\n",
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing separator on rows only": CLEAN.replace("0\n", "0,\n"),
    "repeated header": CLEAN.replace("1200\n", f"1200\n{HEADER}\n"),
    "units and totals": CLEAN.replace("actual\n", "actual\n,,UTC,MW,MW\n") + "Total,,,1244.75,1211\n",
    "decimal comma": numbered("1234,5", "1200", "10,25", "11"),
    "thousands points": numbered("1.234,5", "1.200", "10,25", "11"),
    "thousands spaces": numbered("1\u00a0234,5", "1 200", "10,25", "11"),
    "thousands commas": numbered('"1,234.5"', '"1,200"', "10.25", "11", separator=","),
    "wide digits": numbered("１２３４．５", "1.2e3", "10.25", "11.0"),
    "day first": timed("02/01/2024 10:00", "13/01/2024 11:00"),
    "month first": timed("1/2/2024 10:00 AM", "1/13/2024 11:00 AM"),
    "dots": timed("02.01.2024 10:00:00", "13.01.24 11:00:00"),
    "month names": timed("2 Jan 2024 10:00", "January 13, 2024 11:00"),
    "year first": timed("2024/01/02 10:00", "2024-01-13T11"),
    "offsets": timed("2024-01-02T12:00:00+02:00", "2024-01-13 06:00:00 -0500"),
    "some with a zone": timed("2024-01-02 10:00:00 UTC", "2024-01-13 11:00"),
    "epoch milliseconds": timed("1704189600000", "1705143600000"),
    "digits": timed("2024010210", "2024011311"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_csv_spellings_give_the_clean_result(project, spelling):
    write(project, "data.csv", SPELLINGS[spelling])
    assert_clean(configure(project))


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.CSV.GZ", gzip.compress(CLEAN.encode())), ("it's [new] :x/données.tsv", CLEAN.replace(",", "\t"))],
    ids=["gzip", "odd folder"],
)
def test_file_names(project, name, content):
    write(project, name, content)
    assert_clean(configure(project, name))


@pytest.mark.parametrize(
    ("content", "value", "setting"),
    [
        (timed("02/01/2024 10:00", "2024-01-13 11:00"), "02/01/2024 10:00", {"date_format": "%d/%m/%Y %H:%M"}),
        (timed("02/01/24 10:00", "13/01/24 11:00"), "02/01/24 10:00", {"date_format": "%d/%m/%y %H:%M"}),
        (timed("45293.4166666667", "45304.4583333333"), "45293.4166666667", {"date_format": "spreadsheet"}),
    ],
)
def test_ambiguous_time_is_refused_until_its_key_is_set(project, content, value, setting):
    write(project, "data.csv", content)
    message = refusal(configure(project), 2)
    assert all(part in message for part in ("data.csv", value, f'date_format: "{setting["date_format"]}"'))
    assert_clean(configure(project, **setting))


def test_dates_in_digits_with_the_year_last_are_not_taken_for_times_in_1970(project):
    write(project, "data.csv", timed("12012024", "13012024"))
    assert all(part in refusal(configure(project), 2) for part in ('"12012024"', "date_format"))
    assert configure(project, date_format="%d%m%Y").once().overall()["024"]["start"] == "2024-01-12T00:00:00Z"


@pytest.mark.parametrize(("decimal", "error"), [(".", 0.034), (",", 34)])
def test_ambiguous_number_is_refused_until_decimal_is_set(project, decimal, error):
    write(project, "data.csv", numbered("1.234", "1.200", "10", "10"))
    assert all(part in refusal(configure(project), 2) for part in ("data.csv", '"1.234"', 'decimal: ","'))
    assert configure(project, decimal=decimal).once().overall()["024"]["sae"] == pytest.approx(error)


@pytest.mark.parametrize(
    ("content", "setting", "status", "cause"),
    [
        (timed("13/01/2024", "01/14/2024"), {}, 1, "order of day and month"),
        (timed("02/01/2024", "13/01/2024"), {"date_format": "%m/%d/%Y"}, 2, '"13/01/2024"'),
        (timed("02/01/2024", "13/01/2024"), {"date_format": "dd/mm/yyyy"}, 2, "not a date format"),
        (timed("Monday", "Tuesday"), {}, 2, '"Monday"'),
        (numbered("1,5", "1", "2.5", "1"), {}, 1, "decimal comma"),
        (numbered("1,5", "1", "2,5", "1"), {"decimal": "."}, 2, '"1,5"'),
        (numbered("$1", "1", "$2", "1"), {}, 1, '"$1"'),
        (numbered("1,234.5", "1200", "10", "11", separator=","), {}, 1, "needs quotes"),
        (CLEAN.replace("024", "Málaga").encode("latin-1"), {}, 1, "UTF-8"),
        (CLEAN.encode("utf-16"), {}, 1, "UTF-8"),
        (CLEAN.replace("actual", "actual,Actual"), {}, 1, '2 columns named "actual"'),
        (CLEAN.replace("forecast", "forecasts"), {}, 2, 'Did you mean "forecasts"'),
        (CLEAN.replace("1200", '"1200'), {}, 1, "quote"),
    ],
)
def test_csv_that_cannot_be_read_rightly_is_refused(project, content, setting, status, cause):
    write(project, "data.csv", content)
    message = refusal(configure(project, **setting), status)
    assert cause in message
    assert "data.csv" in message


def test_null_spellings_are_unmatched_and_other_text_is_counted(project):
    cells = ["", "NA", "n/a", "NULL", "-", "\\N", "#DIV/0!", "NaN", "7"]
    write(
        project, "data.csv", HEADER + "".join(f"\nNA,{i},2024-01-02,10,{cell}" for i, cell in enumerate(cells)) + "\n"
    )
    row = configure(project).once().overall()["NA"]
    assert (row["n"], row["mae"], row["matched"], sum(row["excluded"].values())) == (1, 3, pytest.approx(3 / 9), 2)


def test_keys_stay_text_and_times_join_across_spellings_and_zones(project):
    write(project, "p.csv", "shop,at,forecast\n01,2024-07-13T10:00:00Z,10\n1,2024-07-13T10:00:00Z,200\n")
    write(project, "a.csv", "shop;day;sold\n1;13.07.2024 12:00;201,5\n01;13.07.2024 12:00;12\n")
    actuals = {"file": "a.csv", "key": ["shop", "day"], "value": "sold", "timezone": "Europe/Berlin"}
    configure(project, "p.csv", actuals, key=["shop", "at"], time="at", model="shop").once()
    assert {model: row["bias"] for model, row in project.overall().items()} == {"01": -2, "1": -1.5}


def test_columns_that_only_expressions_use_are_typed(project):
    write(project, "data.csv", "id;day;hour;kw;actual;zip\n1;2024-01-02;10;1500,5;1;01067\n2;2024-01-02;11;2000;1;99\n")
    keys = {"time": {"sql": "day + to_hours(hour)"}, "value": {"sql": "kw / 1000"}, "model": {"sql": "'z' || zip"}}
    rows = configure(project, **keys).once().overall()
    assert (rows["z01067"]["mae"], rows["z01067"]["start"]) == (pytest.approx(0.5005), "2024-01-02T10:00:00Z")


def test_a_file_that_proves_the_order_of_day_and_month_settles_its_neighbours(project):
    write(project, "in/a.csv", f"{HEADER}\n024,01,02/01/2024 10:00,1234.5,1200\n")
    write(project, "in/b.csv", "ACTUAL,forecast,time,id,model\n11,10.25,13/01/2024 11:00,1,024\n")
    assert_clean(configure(project, "in/*.csv"))


def test_a_file_without_a_column_of_the_others_is_refused(project):
    write(project, "in/a.csv", CLEAN)
    write(project, "in/b.csv", CLEAN.replace("actual", "truth"))
    assert 'b.csv: has no column "actual"' in refusal(configure(project, "in/*.csv"), 1)


@pytest.mark.parametrize("pattern", ["lake/**/*.parquet", "lake", "lake/*/*"])
def test_parquet_partitions_join_a_csv_file(project, pattern):
    rows = "('024', 1, TIMESTAMP '2024-01-02 10:00', 1234.5), ('024', 2, TIMESTAMP '2024-01-13 11:00', 10.25)"
    write_parquet(project, "lake", f"FROM (VALUES {rows}) t(model, id, time, forecast)", ", PARTITION_BY model")
    write(project, "lake/model=024/_SUCCESS", "")
    write(project, "a.csv", "id,actual\n1,1200\n2,11\n")
    assert_clean(configure(project, pattern, {"file": "a.csv", "value": "actual"}))


def test_csv_partitions_become_columns(project):
    write(project, "lake/model=024/a.csv", CLEAN.replace("model,", "").replace("\n024,", "\n"))
    assert_clean(configure(project, "lake/*/*.csv"))


def test_only_changed_files_are_loaded_again(project, monkeypatch):
    loaded, original = [], csv_table.load_cells
    monkeypatch.setattr(
        csv_table, "load_cells", lambda *given: loaded.extend(file.path.name for file in given[1]) or original(*given)
    )
    write(project, "in/a.csv", CLEAN)
    write(project, "in/b.csv", f"{HEADER}\n024,3,2024-01-14,5,1\n")
    configure(project, "in/*.csv").cycle().cycle()
    write(project, "in/b.csv", f"{HEADER}\n024,3,2024-01-14,5,3\n")
    assert project.cycle().overall()["024"]["sae"] == 37.25
    assert loaded == ["a.csv", "b.csv", "b.csv"]


def parquet_bytes(project, actual):
    query = f"SELECT '024' AS model, '3' AS id, TIMESTAMP '2024-01-14' AS time, 5 AS forecast, {actual} AS actual"
    return write_parquet(project, "scratch", query).read_bytes()


@pytest.mark.parametrize("kind", ["csv", "csv.gz", "parquet"])
@pytest.mark.parametrize("kept", [0, -9])
def test_half_written_file_fails_the_cycle_and_loses_nothing(project, kind, kept):
    def content(actual):
        text = f"{HEADER}\n024,3,2024-01-14,5,{actual}\n".encode()
        return parquet_bytes(project, actual) if kind == "parquet" else gzip.compress(text) if "gz" in kind else text

    write(project, f"data.{kind}", content(1))
    configure(project, f"*.{kind}").cycle()
    write(project, f"data.{kind}", content(3)[:kept])
    with pytest.raises(SourceError, match=rf"data.{kind}: .* still being written"):
        project.cycle(once=True)
    assert project.overall()["024"]["mae"] == 4
    write(project, f"data.{kind}", content(3))
    assert project.cycle().overall()["024"]["mae"] == 2


def test_pattern_that_matches_nothing_fails_and_loses_nothing(project):
    path = write(project, "in/a.csv", CLEAN)
    configure(project, "in/*.csv").once()
    path.unlink()
    assert "in/*.csv: no file matches" in refusal(project, 1)
    assert project.overall()["024"]["n"] == 2


def test_unreadable_cells_are_named_in_the_log(project, caplog):
    write(project, "data.csv", CLEAN + "024,3,soon,1,1\n024,4,2024-01-13 11:00,about 5,1\n")
    with caplog.at_level(logging.WARNING):
        configure(project).cycle()
    assert '"soon" in the column "time"' in caplog.text
    assert '"about 5" in the column "forecast"' in caplog.text


@pytest.mark.slow
def test_running_daemon_picks_up_new_and_rewritten_files(project):
    now = datetime.now(UTC).isoformat()
    write(project, "in/a.csv", f"{HEADER}\nm,1,{now},5,1\n")
    daemon = configure(project, "in/*.csv", source={"interval": "200ms"}).start()
    daemon.wait_for("mae", 4, window="24h")
    write(project, "in/b.csv", f"{HEADER}\nm,2,{now},5,3\n")
    daemon.wait_for("mae", 3, window="24h")
    write(project, "in/a.csv", f"{HEADER}\nm,1,{now},5")
    daemon.wait_for("source_up", 0)
    wait_until(lambda: "still being written" in daemon.log)
    write(project, "in/a.csv", f"{HEADER}\nm,1,{now},5,5\n")
    daemon.wait_for("mae", 1, window="24h")
    assert daemon.stop() == 0


def write_rows(project, name, columns, rows):
    """As CSV or as Parquet, by the name's suffix."""
    text = write(project, "rows.txt", "".join(",".join(map(str, row)) + "\n" for row in [columns.split(), *rows]))
    if name.endswith(".csv"):
        text.rename(project.directory / name)
    else:
        write_parquet(project, name, f"FROM read_csv('{text}')")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("restarts", [False, True], ids=["daemon", "restarted"])
@pytest.mark.slow
def test_an_added_file_has_only_its_buckets_read(project, monkeypatch, suffix, restarts):
    spans, read = [], Source.read
    monkeypatch.setattr(Source, "read", lambda source, *span: spans.append(span[1] - span[0]) or read(source, *span))

    def errors_after(name, columns, rows):
        write_rows(project, f"{name}.{suffix}", columns, rows)
        spans.clear()
        if restarts:
            project.restart()
        project.cycle(hour(200), once=True)
        return project.overall()["m"]["n"], project.overall()["m"]["sae"], sum(spans)

    predicted, observed = "model id time forecast", "id actual stamp"
    write_rows(project, f"p[1].{suffix}", predicted, [("m", i, hour(i), 10) for i in range(100)])
    actuals = {"file": f"a*.{suffix}", "key": "id", "value": "actual", "arrived": "stamp"}
    configure(project, f"../project/p*.{suffix}", actuals)
    assert errors_after("a1", observed, [(i, 9, 1) for i in range(99)]) == (99, 99, 100)
    assert errors_after("a0's", observed, [(99, 5, 2), (40, 0, 2), (41, 0, 0)]) == (100, 99 + 5 + 9, 3)
    assert errors_after("p[2]", predicted, [("m", 7, hour(150), 12)]) == (101, 113 + 3, 1)
    # A rewritten file may have lost rows anywhere.
    pairs, total, buckets = errors_after("a0's", observed, [(99, 5, 2)])
    assert (pairs, total) == (101, 116 - 9)
    assert buckets > 100


def test_an_added_file_that_changes_a_columns_type_has_all_read_again(project):
    write_parquet(project, "1.parquet", "SELECT 7 model, 1 id, DATE '2024-01-02' AS time, 1 forecast, 2 actual")
    configure(project, "*.parquet").once()
    write_parquet(project, "2.parquet", "SELECT 7::DOUBLE model, 2 id, DATE '2024-01-09' AS time, 1 forecast, 5 actual")
    assert project.once().overall()["7.0"]["sae"] == 5


@pytest.mark.slow
def test_names_are_printed_whole_in_an_ascii_locale(project):
    write(project, "data.csv", CLEAN.replace("024,", "São 東京,"))
    command = [sys.executable, "-m", "monitor", "report", "-c", configure(project).once().config]
    plain = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "São 東京".encode() in subprocess.run(command, env=plain, capture_output=True, check=True).stdout


@pytest.mark.slow
def test_a_file_that_is_half_read_and_then_removed_leaves_nothing_behind(project, monkeypatch):
    columns = "model id time forecast actual"
    write_rows(project, "1.csv", columns, [("m", i, hour(i), 1, 0) for i in range(9)])
    configure(project, "*.csv").cycle(hour(9))
    write_rows(project, "2.csv", columns, [("m", 10 + i, hour(i), 100, 0) for i in (2, 5)])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            "monitor.history.sums_cache.SumsCache.follow", mock.Mock(side_effect=KeyboardInterrupt)
        )  # just after a write
        project.cycle(hour(9))
    assert project.overall()["m"]["sae"] == 209
    (project.directory / "2.csv").unlink()
    assert project.once().overall()["m"]["sae"] == 9


def test_a_parquet_column_may_be_named_like_duckdbs_own(project):
    row = "SELECT 'm' model, {0} id, DATE '2024-01-0{0}' AS time, 1 forecast, 3 actual, 77 file_index"
    write_parquet(project, "1.parquet", row.format(1))
    configure(project, "*.parquet").once()
    write_parquet(project, "2.parquet", row.format(2))
    assert project.once().overall()["m"]["sae"] == 4
