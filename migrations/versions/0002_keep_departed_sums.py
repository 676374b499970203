"""Keep the sums of departed rows apart, pack breakdowns, and add histograms, gauges and notifications' details."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    # Buckets that had lost rows hold their whole sums, so the next read of each finds its loss again.
    op.execute("UPDATE monitor_buckets SET lost_at = NULL WHERE lost_at IS NOT NULL")
    op.drop_column("monitor_buckets", "remaining")
    for name in ("predictions_at", "actuals_at", "kept", "corrected"):
        op.add_column("monitor_buckets", sa.Column(name, sa.Double))
    op.add_column("monitor_buckets", sa.Column("losses", sa.Text))
    op.add_column("monitor_buckets", sa.Column("departed", sa.LargeBinary))
    op.add_column("monitor_layouts", sa.Column("is_packed", sa.Boolean))
    op.add_column("monitor_outbox", sa.Column("details", sa.JSON))
    op.create_table(
        "monitor_histograms",
        sa.Column("model_id", sa.Integer, primary_key=True),
        sa.Column("block", sa.BigInteger, primary_key=True),
        sa.Column("counts", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "monitor_gauges",
        sa.Column("source_id", sa.Integer, primary_key=True),
        sa.Column("family", sa.Text, primary_key=True),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("lines", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "monitor_bins",
        sa.Column("source_id", sa.Integer, primary_key=True),
        sa.Column("bins", sa.JSON, nullable=False),
    )
