"""Object stores, and Delta and Iceberg tables as their own libraries write them."""

import io
import re
import shutil
import stat
import sys
from datetime import datetime
from types import SimpleNamespace

import deltalake
import pyarrow as pa
import pytest
from pyarrow import parquet
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.types import StringType

from monitor.base.errors import SourceError
from monitor.source.reader import Source
from tests.object_store import ObjectStore
from tests.servers import PASSWORD
from tests.world import ROOT, hour

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server():
    with ObjectStore() as server:
        yield server


@pytest.fixture
def bucket(server, monkeypatch):
    server.use(monkeypatch)
    return server.create_bucket()


@pytest.fixture(params=["local", "s3"])
def lake(request, tmp_path):
    return request.getfixturevalue("bucket") if request.param == "s3" else str(tmp_path / "my lake")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(
        "monitor.source.files.cache.tempfile", SimpleNamespace(gettempdir=lambda: tmp_path / "temporary")
    )
    return tmp_path / "temporary"


def rows(ids, error=1.0, model="a b:c"):
    """Row i lies in hour i."""
    return pa.Table.from_pylist(
        [{"id": i, "model": model, "time": hour(i), "forecast": error, "actual": 0.0, "customer": "Jane"} for i in ids]
    )


def as_parquet(table, **options):
    parquet.write_table(table, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def configure(project, file, **keys):
    predictions = {"file": file, "key": "id", "time": "time", "value": "forecast", "model": "model", **keys}
    return project.configure(predictions=predictions, actuals={"value": "actual"})


def totals(project):
    return {model: (row["n"], row["sae"]) for model, row in project.cycle(once=True).overall().items()}


def write_delta(place, table, **options):
    storage = {"aws_allow_http": "true"} if place.startswith("s3:") else None
    deltalake.write_deltalake(place, table, mode="append", storage_options=storage, **options)
    return deltalake.DeltaTable(place, storage_options=storage)


@pytest.mark.parametrize("features", [None, {"delta.enableDeletionVectors": "true"}], ids=["plain", "deletion vectors"])
def test_a_delta_table_has_its_current_rows(project, lake, features):
    table = write_delta(f"{lake}/scored", rows(range(10)), partition_by=["model"], configuration=features)
    assert totals(configure(project, f"{lake}/scored")) == {"a b:c": (10, 10)}
    table.update({"forecast": "5"}, predicate="id = 3")
    table.delete("id = 6")
    assert totals(project) == {"a b:c": (9, 13)}
    write_delta(f"{lake}/scored", rows([11], model="024")).optimize.compact()
    assert totals(project) == {"a b:c": (9, 13), "024": (1, 1)}


def test_an_iceberg_table_has_its_current_rows_also_under_a_new_column_name(project, lake, tmp_path, request):
    options = {"warehouse": lake if lake.startswith("s3:") else f"file://{lake}", "s3.region": "us-east-1"}
    if lake.startswith("s3:"):
        options["s3.endpoint"] = request.getfixturevalue("server").url
    catalog = SqlCatalog("test", uri=f"sqlite:///{tmp_path}/catalog.db", **options)
    catalog.create_namespace("ml")
    table = catalog.create_table("ml.scored", rows([0]).schema)
    table.append(rows(range(10)))
    first_version = table.metadata_location.removeprefix("file://")
    assert totals(configure(project, f"{lake}/ml/scored")) == {"a b:c": (10, 10)}
    table.overwrite(rows([3], error=5.0), "id = 3")
    table.delete("id = 6")
    assert totals(project) == {"a b:c": (9, 13)}
    with table.update_schema() as change:
        change.rename_column("forecast", "prediction").add_column("city", StringType())
    assert totals(configure(project, f"{lake}/ml/scored", value="prediction", version="city")) == {"a b:c": (9, 13)}
    assert totals(configure(project, first_version)) == {"a b:c": (10, 10)}


@pytest.mark.parametrize("pattern", ["", "/scored/**/*.parquet", "/scored/model=m"])
def test_a_pattern_that_names_a_delta_tables_own_files_is_refused(project, lake, pattern):
    write_delta(f"{lake}/scored", rows(range(3), model="m"), partition_by=["model"])
    result = configure(project, lake + pattern).call("run", "--once")
    assert (result.status, f"Delta table {lake}/scored," in result.err) == (2, True), result.err


def test_an_append_has_only_its_buckets_read_also_after_a_restart(project, lake, monkeypatch):
    spans, read = [], Source.read
    write_delta(f"{lake}/scored", rows(range(50)))
    configure(project, f"{lake}/scored").cycle().restart()
    monkeypatch.setattr(Source, "read", lambda source, *span: spans.append(span[1] - span[0]) or read(source, *span))
    write_delta(f"{lake}/scored", rows([70]))
    assert (totals(project), spans) == ({"a b:c": (51, 51)}, [1])


@pytest.mark.parametrize("pattern", ["in", "in/", "in/**/*.parquet", "in/*/part-[0-9].parquet", "in/**"])
def test_objects_are_matched_like_files(project, server, bucket, pattern):
    for number, folder in enumerate(["model=024", "model=b", "_temporary"]):
        server.put(f"{bucket}/in/{folder}/part-0.parquet", as_parquet(rows([number]).drop_columns("model")))
    server.put(f"{bucket}/in/_SUCCESS", b"")
    server.put(f"{bucket}/inner/part-0.parquet", as_parquet(rows([9])))
    assert totals(configure(project, f"{bucket}/{pattern}")) == {"024": (1, 1), "b": (1, 1)}


def test_a_text_object_that_is_rewritten_at_once_is_read_again_and_named_in_errors(project, server, bucket):
    configure(project, f"{bucket}/a.csv")
    for error in (1, 2):
        server.put(f"{bucket}/a.csv", f"id,model,time,forecast,actual\n1,m,2024-01-02,{error},0\n")
        assert totals(project) == {"m": (1, error)}
    server.put(f"{bucket}/a.csv", "id,model,time,forecast,actual\n1,m,2024-01-02,1,0,7\n")
    with pytest.raises(SourceError, match=f"^{bucket}/a.csv: row 1"):
        project.cycle()


def test_int96_times_of_an_object_are_instants(project, server, bucket):
    server.put(f"{bucket}/a.parquet", as_parquet(rows([5]), use_deprecated_int96_timestamps=True))
    configure(project, f"{bucket}/a.parquet", timezone="Asia/Tokyo").once()
    assert datetime.fromisoformat(project.overall()["a b:c"]["start"]) == hour(5)


def test_the_cache_is_private_holds_only_mapped_columns_and_can_be_deleted(project, server, bucket, cache):
    server.put(f"{bucket}/a.parquet", as_parquet(rows(range(5))))
    configure(project, bucket).cycle()
    (folder,), (copy,) = cache.iterdir(), cache.rglob("*.parquet")
    assert (stat.S_IMODE(folder.stat().st_mode), set(parquet.read_table(copy)["customer"].to_pylist())) == (
        0o700,
        {None},
    )
    shutil.rmtree(folder)
    server.put(f"{bucket}/b.parquet", as_parquet(rows([7])))
    assert totals(project) == {"a b:c": (6, 6)}
    folder.chmod(0o777)
    with pytest.raises(SourceError, match="others can get into this cache folder"):
        project.cycle()


def test_a_wrong_bucket_or_credential_or_a_store_that_is_down_gets_one_message(project, server, bucket):
    def message(file):
        result = configure(project, file).call("run", "--once")
        assert result.status and PASSWORD not in result.err and result.err.count("error") == 1, result.err
        return result.err

    server.put(f"{bucket}/a.parquet", as_parquet(rows([1])))
    assert re.search("(?i)s3://absent/in: .*bucket", message("s3://absent/in"))
    assert "no file matches" in message(f"{bucket}/*.csv")
    assert "credentials in the environment" in message(f"s3://key:{PASSWORD}@lake/in")
    server.check_credentials(True)
    try:
        assert re.search("(?i)access", message(bucket))
    finally:
        server.check_credentials(False)
    with server.stopped():
        assert re.search("(?i)connect", message(bucket))


def test_a_missing_extra_is_named(project, tmp_path, monkeypatch):
    write_delta(str(tmp_path / "scored"), rows([1]))
    monkeypatch.delitem(sys.modules, "monitor.source.files.lakes.delta", raising=False)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    assert 'pip install ".[delta]"' in configure(project, str(tmp_path / "scored")).call("run", "--once").err


def test_init_takes_a_table_in_an_object_store(project, bucket):
    write_delta(f"{bucket}/scored", rows(range(30))).delete("id = 6")
    assert project.call("init", f"{bucket}/scored").status == 0
    assert f"file: {bucket}/scored" in project.config.read_text().replace('"', "")
    assert [row["n"] for row in project.once().overall().values()] == [29]


def test_the_recipe_for_a_lake_with_a_database(project, bucket, new_db, monkeypatch):
    recipe = re.search(r"## A lake with a database.*?```yaml\n(.*?)```", (ROOT / "docs/sources.md").read_text(), re.S)[
        1
    ]
    project.config.write_text(recipe.replace("s3://lake", bucket))
    days = [hour(24 * day).date() for day in range(3)]
    forecasts = [{"sku": sku, "day": day, "model": "lgbm", "units": 10.0} for sku in "xy" for day in days]
    write_delta(f"{bucket}/forecasts", pa.Table.from_pylist(forecasts))
    shop = new_db("postgres")
    monkeypatch.setenv("SHOP_DB_URL", shop.url)
    lines = [("x", hour(at), 2, hour(at)) for at in range(0, 72, 6)]
    shop.create("sale_lines", "sku text, sold_at instant, quantity int, updated_at instant", lines)
    # Each day, x sells 8 and y nothing.
    assert project.once().overall()["lgbm"]["mae"] == (2 + 10) / 2
