"""Files as people and their programs save them: other formats and encodings, and odd cells."""

import gzip
import json
from datetime import UTC, datetime

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from monitor.source.files.csv import table as csv_table
from tests.acceptance.test_files import CLEAN, HEADER, assert_clean, configure, numbered, refusal, timed, write

RECORDS = [
    {"model": "024", "id": "01", "time": "2024-01-02T10:00:00Z", "forecast": 1234.5, "actual": 1200},
    {"actual": "11", "forecast": 10.25, "time": "2024-01-13 11:00", "id": 1, "model": "024", "tags": ["a,b"]},
]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
CELLS = [
    HEADER.split(","),
    ["024", "01", datetime(2024, 1, 2, 10), 1234.5, 1200],
    ["024", 1, datetime(2024, 1, 13, 11), 10.25, 11],
]

FILES = {
    "note.csv": CLEAN + "\nSource: ACME, 2024\n* provisional",
    "padded note.csv": CLEAN + "All times in UTC,,,,\n(2 rows),,,,\n",
    "spans.csv": timed("02.01.2024 10:00 - 02.01.2024 11:00", "13.01.2024 11:00 - 13.01.2024 12:00"),
    "named zone.csv": timed("02/01/2024 10:00 (UTC) – 02/01/2024 11:00 (UTC)", "13/01/2024 11:00 - 12:00"),
    "iso spans.csv": timed("2024-01-02T10:00Z/2024-01-02T11:00Z", "2024-01-13T11:00Z/2024-01-13T12:00Z"),
    "lines.jsonl": LINES,
    "lines.log": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "lines.ndjson.gz": gzip.compress(LINES.encode()),
    "array.json": json.dumps(RECORDS, indent=2),
}


@pytest.mark.parametrize("name", FILES)
def test_these_files_give_the_clean_result(project, name):
    write(project, name, FILES[name])
    assert_clean(configure(project, name))


@pytest.mark.parametrize("cells", [("(4.5)", "4.5-", "(1,000.5)", "0"), ("(4,5)", "4,5-", "1.000,5-", "false")])
def test_a_ledgers_negative_numbers_are_read(project, cells):
    write(project, "data.csv", numbered(*cells))
    row = configure(project).once().overall()["024"]
    assert (row["n"], row["bias"]) == (2, -1000.5 / 2)


def test_ids_that_pandas_wrote_beside_a_gap_join_and_repeat_the_others(project):
    write(project, "p.csv", "id,time,forecast\n" + "".join(f"{key},2024-01-02,10\n" for key in (105, 106, "1.05")))
    write(project, "a1.csv", "id,actual,stamp\n105,9,1\n106,0,1\n")
    pd.DataFrame({"id": [106, None], "actual": 8, "stamp": 2}).to_csv(project.directory / "a2.csv", index=False)
    configure(project, "p.csv", {"file": "a*.csv", "value": "actual", "arrived": "stamp"}, model=None)
    assert [(row["n"], row["sae"]) for row in project.once().overall().values()] == [(2, 1 + 2)]


def test_the_unnamed_first_column_is_the_index(project):
    frame = pd.DataFrame({"forecast": [3, 5], "actual": 1}, pd.date_range("2024-01-02", periods=2))
    frame.to_csv(project.directory / "data.csv")
    row = configure(project, key="index", time="index", model=None).once().overall()["s"]
    assert (row["sae"], row["start"]) == (6, "2024-01-02T00:00:00Z")


def test_small_numbers_are_not_taken_for_times_in_1970(project):
    write(project, "data.csv", timed("648", "649"))
    assert '"648" in the column "time" is too small' in refusal(configure(project), 2)


def test_a_json_field_may_be_nested_or_first_appear_late(project):
    rows = [{"id": key, "time": 1704189600, "output": {"score": 3}} for key in range(30_000)]
    write(project, "in/1.jsonl", "".join(json.dumps(row) + "\n" for row in [*rows, rows[0] | {"id": -1, "actual": 1}]))
    write(project, "in/2.jsonl", "")
    row = configure(project, "in", value={"sql": "output ->> 'score'"}, model=None).once().overall()["s"]
    assert (row["n"], row["mae"], row["matched"]) == (1, 2, pytest.approx(1 / 30_001))


def test_json_that_is_cut_short_is_refused(project):
    write(project, "a.jsonl", LINES)
    write(project, "b.jsonl", LINES[:-9])
    assert "b.jsonl: is neither JSON lines nor an array" in refusal(configure(project, "*.jsonl"), 1)


@pytest.mark.parametrize(("content", "encoding"), [(CLEAN, "cp1252"), (CLEAN, "utf-16"), (LINES, "utf-16")])
def test_text_in_another_encoding_is_refused_until_it_is_named(project, content, encoding):
    write(project, "data.txt", content.replace("024,", "€é,").replace('"024"', '"€é"').encode(encoding))
    assert "set `encoding`" in refusal(configure(project, "data.txt"), 1)
    assert "is not ascii text" in refusal(configure(project, "data.txt", encoding="ascii"), 1)
    assert configure(project, "data.txt", encoding=encoding).once().overall()["€é"]["sae"] == 35.25


def write_workbook(project, **sheets):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(project.directory / "data.xlsx")


@pytest.mark.slow
def test_a_workbooks_table_is_found_by_its_columns_under_a_title_and_over_a_note(project):
    write_workbook(project, Prices=[["id", "price"], [1, 2.5]], Data=[["January"], [], *CELLS, [], ["Source: ACME"]])
    assert_clean(configure(project, "data.xlsx"))


def test_a_cell_that_is_merged_down_a_column_holds_for_all_its_rows(project):
    frame = pd.DataFrame(CELLS[1:], columns=CELLS[0]).set_index(["model", "id"])
    frame.to_excel(project.directory / "data.xlsx", startrow=2, startcol=1)
    assert_clean(configure(project, "data.xlsx"))


@pytest.mark.slow
def test_a_workbook_with_several_likely_sheets_is_asked_about(project):
    write_workbook(project, Old=CELLS[:2], New=CELLS)
    assert '`sheet: "Old"` (a sheet) or `sheet: "New"`' in refusal(configure(project, "data.xlsx"), 2)
    assert 'Did you mean "New"' in refusal(configure(project, "data.xlsx", sheet="Neww"), 2)
    assert_clean(configure(project, "data.xlsx", sheet="New"))
    write(project, "data.xlsx", (project.directory / "data.xlsx").read_bytes()[:-99])
    assert "data.xlsx: cannot be read as a workbook" in refusal(project, 1)


@pytest.mark.parametrize("kinds", [("zoned", "local"), ("local", "zoned_ns"), ("int96",), ("int96", "local", "zoned")])
def test_each_parquet_files_times_are_read_as_what_they_are(project, kinds):
    instant = datetime(2024, 1, 2, 10, tzinfo=UTC)
    times = {"local": pa.array([datetime(2024, 1, 2, 19)]), "zoned_ns": pa.array([instant], pa.timestamp("ns", "UTC"))}
    for number, kind in enumerate(kinds):
        row = {"id": [number], "Time": times.get(kind, [instant]), "forecast": [1], "actual": [0]}
        path = project.directory / f"{number}.parquet"
        parquet.write_table(pa.table(row), path, use_deprecated_int96_timestamps=kind == "int96", store_schema=False)
        configure(project, "*.parquet", model=None, source={"timezone": "Asia/Tokyo"}).once()
    row = project.overall()["s"]
    assert (row["n"], row["start"], row["end"]) == (len(kinds), "2024-01-02T10:00:00Z", "2024-01-02T11:00:00Z")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_files_own_folder_can_name_the_model(project, suffix):
    frame = pd.DataFrame({"id": [1], "time": ["2024-01-02"], "forecast": [3], "actual": [1]})
    for model in ("team-a", "team-b"):
        (project.directory / model).mkdir()
        getattr(frame, f"to_{suffix}")(project.directory / model / f"1.{suffix}")
    assert list(configure(project, f"*/*.{suffix}", model="_folder").once().overall()) == ["team-a", "team-b"]


@pytest.mark.slow
def test_many_small_files_load_together_and_a_faulty_one_is_still_named(project, monkeypatch):
    loads, original = [], csv_table.load_cells
    monkeypatch.setattr(csv_table, "load_cells", lambda *given: loads.append(len(given[1])) or original(*given))
    for day in range(1, 32):
        write(project, f"in/{day}.csv", f"{HEADER}\nm,{day},{day:02}/01/2024,1,0\nTotal,,,1,0\n")
    assert (configure(project, "in").once().overall()["m"]["n"], loads) == (31, [31])
    write(project, "in/17.csv", f"{HEADER}\nm,17,soon,1,0\n")
    assert 'in/17.csv: "soon"' in refusal(project, 2)


SPELLINGS = st.tuples(
    st.sampled_from(
        ["%Y-%m-%d %H:%M", "%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M", "%Y%m%d%H%M", "%s", "%s000", "%d %b %Y %H:%M"]
    ),
    st.sampled_from(["1234.5", "1.234,5", "1,234.5", "1234,5"]),
)


@pytest.mark.slow
@settings(max_examples=15)
@given(spellings=st.lists(SPELLINGS, min_size=2, max_size=4))
def test_files_that_load_together_each_keep_their_own_spelling(project, tmp_path_factory, spellings):
    folder, at = tmp_path_factory.mktemp("spellings"), datetime(2024, 1, 13, 11, tzinfo=UTC)
    for number, (time, forecast) in enumerate(spellings):
        text = at.strftime(time.replace("%s", str(int(at.timestamp()))))
        (folder / f"{number}.csv").write_text(f"id;time;forecast;actual\n{number};{text};{forecast};0\n")
    row = configure(project, str(folder), model=None, source={"name": folder.name}).once().overall()[folder.name]
    assert (row["n"], row["mae"], row["start"], row["end"][11:13]) == (
        len(spellings),
        1234.5,
        "2024-01-13T11:00:00Z",
        "12",
    )
