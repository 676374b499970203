"""Keep the sums of departed rows apart, pack breakdowns, and add histograms and the details of notifications."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("monitor_outbox", sa.Column("details", sa.JSON))
    op.create_table(
        "monitor_histograms",
        sa.Column("model_id", sa.Integer, primary_key=True),
        sa.Column("block", sa.BigInteger, primary_key=True),
        sa.Column("counts", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "monitor_bins",
        sa.Column("source_id", sa.Integer, primary_key=True),
        sa.Column("bins", sa.JSON, nullable=False),
    )
