"""Tables for the dashboard's lists and reports, for requests that are repeated, and for work in progress.

A summary comes from a session's state, which only the product can read. A bot writes the missing ones as it starts.
"""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

SPEND_OF_ERASED_SESSIONS = """
INSERT INTO tallies (measure, day, audience, label, amount)
SELECT 'dollars', day, '', person, SUM(dollars) FROM charges
WHERE NOT EXISTS (SELECT 1 FROM sessions WHERE sessions.id = charges.session_id) GROUP BY day, person
"""


def upgrade() -> None:
    op.create_table(
        "summaries",
        sa.Column("session_id", sa.Text(), primary_key=True),
        sa.Column("audience", sa.Text(), nullable=False),
        sa.Column("active_at", sa.Double(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("waits", sa.Text(), nullable=False),
        sa.Column("words", sa.Text(), nullable=False),
    )
    op.create_index("summaries_by_activity", "summaries", ["active_at", "session_id"])
    op.create_table(
        "audiences",
        sa.Column("audience", sa.Text(), primary_key=True),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("named_at", sa.Double(), nullable=False),
    )
    op.create_table(
        "waits",
        sa.Column("session_id", sa.Text(), primary_key=True),
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("since", sa.Double(), nullable=False, index=True),
    )
    op.create_table(
        "tallies",
        sa.Column("measure", sa.Text(), primary_key=True),
        sa.Column("day", sa.Text(), primary_key=True),
        sa.Column("audience", sa.Text(), primary_key=True),
        sa.Column("label", sa.Text(), primary_key=True),
        sa.Column("amount", sa.Double(), nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("ix_charges_session_id", "charges", ["session_id"])
    op.execute(SPEND_OF_ERASED_SESSIONS)
    op.create_table(
        "request_keys",
        sa.Column("key", sa.Text(), primary_key=True),
        sa.Column("fingerprint", sa.Text(), nullable=False, index=True),
        sa.Column("attempt", sa.Integer()),
        sa.Column("asked_at", sa.Double(), nullable=False, index=True),
    )
    op.create_table(
        "deleted_memories",
        sa.Column("repository", sa.Text(), primary_key=True),
        sa.Column("path", sa.Text(), primary_key=True),
        sa.Column("deleted_at", sa.Double(), primary_key=True),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("sources", sa.Text(), nullable=False),
    )
    op.create_table(
        "unpushed",
        sa.Column("session_id", sa.Text(), primary_key=True),
        sa.Column("place", sa.Text(), primary_key=True),
        sa.Column("diff", sa.Text(), nullable=False),
        sa.Column("taken_at", sa.Double(), nullable=False),
    )
    op.add_column("sessions", sa.Column("output", sa.Text()))
