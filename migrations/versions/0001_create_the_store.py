"""Create the store."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "monitor_sources",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", sa.Text, nullable=False, unique=True),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("state", sa.JSON, nullable=False),
    )
    op.create_table(
        "monitor_layouts",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("names", sa.JSON, nullable=False),
    )
    op.create_table(
        "monitor_models",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("source_id", sa.Integer, nullable=False, index=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("memory", sa.JSON, nullable=False),
    )
    op.create_table(
        "monitor_labels",
        sa.Column("source_id", sa.Integer, primary_key=True),
        sa.Column("number", sa.BigInteger, primary_key=True),
        sa.Column("breakdown", sa.Text, nullable=False),
        sa.Column("value", sa.Text, nullable=False),
    )
    op.create_table(
        "monitor_buckets",
        sa.Column("model_id", sa.Integer, primary_key=True),
        sa.Column("bucket", sa.BigInteger, primary_key=True),
        sa.Column("layout_id", sa.Integer, nullable=False),
        sa.Column("predictions", sa.Double, nullable=False),
        sa.Column("remaining", sa.Double),
        sa.Column("lost_at", sa.Double),
        sa.Column("total", sa.LargeBinary, nullable=False),
        sa.Column("parts", sa.LargeBinary),
    )
    pending = sa.text("lost_at IS NOT NULL")
    op.create_index("ix_monitor_losses", "monitor_buckets", ["lost_at"], sqlite_where=pending, postgresql_where=pending)
    op.create_table(
        "monitor_reports",
        sa.Column("model_id", sa.Integer, primary_key=True),
        sa.Column("window_end", sa.Double, primary_key=True),
        sa.Column("window_name", sa.Text, primary_key=True),
        sa.Column("window_start", sa.Double, nullable=False),
        sa.Column("reported_at", sa.Double, nullable=False),
        sa.Column("layout_id", sa.Integer, nullable=False),
        sa.Column("total", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "monitor_alerts",
        sa.Column("source_id", sa.Integer, primary_key=True),
        sa.Column("episode", sa.Text, primary_key=True),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("segment", sa.Text, nullable=False),
        sa.Column("value", sa.Text, nullable=False),
        sa.Column("severity", sa.Text, nullable=False),
        sa.Column("metric", sa.Text, nullable=False),
        sa.Column("window", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False, index=True),
        sa.Column("pending_at", sa.Double, nullable=False),
        sa.Column("fired_at", sa.Double),
        sa.Column("clear_at", sa.Double),
        sa.Column("resolved_at", sa.Double),
        sa.Column("summary", sa.Text, nullable=False),
        sa.Column("frozen", sa.JSON),
    )
    op.create_table(
        "monitor_outbox",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("destination", sa.Text, nullable=False),
        sa.Column("title", sa.Text, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("due_at", sa.Double, nullable=False),
    )
