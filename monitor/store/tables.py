"""Our tables. Times are seconds since the UTC epoch. migrations/ must build exactly this."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

VERSION_TABLE = "monitor_alembic_version"
metadata = MetaData()

sources = Table(
    "monitor_sources",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("revision", BigInteger, nullable=False),  # counts writes
    Column("state", JSON, nullable=False),
)

# The names of the sums in a packed row. Rows keep the layout that they were written with.
layouts = Table(
    "monitor_layouts",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("names", JSON, nullable=False),
    Column("is_packed", Boolean),  # whether breakdown rows are as packing.py writes them, or plain doubles
)

models = Table(
    "monitor_models",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("source_id", Integer, nullable=False, index=True),
    Column("name", Text, nullable=False),
    Column("revision", BigInteger, nullable=False),  # the source's, when this model's sums last changed
    Column("memory", JSON, nullable=False),  # of the built-in alerts
)

labels = Table(
    "monitor_labels",
    metadata,
    Column("source_id", Integer, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("breakdown", Text, nullable=False),
    Column("value", Text, nullable=False),
)

_PENDING = text("lost_at IS NOT NULL")
buckets = Table(
    "monitor_buckets",
    metadata,
    Column("model_id", Integer, primary_key=True),
    Column("bucket", BigInteger, primary_key=True),
    Column("layout_id", Integer, nullable=False),
    Column("predictions", Double, nullable=False),  # that count. With 0, the row only keeps what has departed
    Column("lost_at", Double),  # when the oldest loss that is not settled was seen
    Column("total", LargeBinary, nullable=False),  # the sums that count, as little-endian doubles
    Column("parts", LargeBinary),  # the same for each breakdown value, each headed by its label's number
    Column("predictions_at", Double),  # when most of them came; NULL if in a first read
    Column("actuals_at", Double),
    Column("kept", Double),  # the departed pairs that count; NULL if no departed row does
    Column("corrected", Double),  # those that do not
    Column("losses", Text),  # JSON
    Column("departed", LargeBinary),  # the live sums, then those of each loss
    Index("ix_monitor_losses", "lost_at", sqlite_where=_PENDING, postgresql_where=_PENDING),
)

histograms = Table(
    "monitor_histograms",
    metadata,
    Column("model_id", Integer, primary_key=True),
    Column("block", BigInteger, primary_key=True),
    Column("counts", LargeBinary, nullable=False),
)

bins = Table(
    "monitor_bins",
    metadata,
    Column("source_id", Integer, primary_key=True),
    Column("bins", JSON, nullable=False),
)

gauges = Table(
    "monitor_gauges",
    metadata,
    Column("source_id", Integer, primary_key=True),
    Column("family", Text, primary_key=True),
    Column("state", Text, nullable=False),  # the source's name, `@`, and when the lines' cycle began
    Column("lines", LargeBinary, nullable=False),  # zlib
)

reports = Table(
    "monitor_reports",
    metadata,
    Column("model_id", Integer, primary_key=True),
    Column("window_end", Double, primary_key=True),
    Column("window_name", Text, primary_key=True),
    Column("window_start", Double, nullable=False),
    Column("reported_at", Double, nullable=False),
    Column("layout_id", Integer, nullable=False),
    Column("total", LargeBinary, nullable=False),
)

alerts = Table(
    "monitor_alerts",
    metadata,
    Column("source_id", Integer, primary_key=True),
    Column("episode", Text, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("model", "name", "segment", "value", "severity", "metric")),
    Column("window", Text, nullable=False),
    Column("state", Text, nullable=False, index=True),
    Column("pending_at", Double, nullable=False),
    Column("fired_at", Double),
    Column("clear_at", Double),
    Column("resolved_at", Double),
    Column("summary", Text, nullable=False),
    Column("frozen", JSON),
)

outbox = Table(
    "monitor_outbox",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("destination", Text, nullable=False),  # a hash: the URL itself is a credential
    Column("title", Text, nullable=False),
    Column("body", Text, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("due_at", Double, nullable=False),
    Column("details", JSON),  # the alert's labels and times
)
