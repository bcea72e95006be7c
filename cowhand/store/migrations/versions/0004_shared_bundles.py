"""Checkpoints name their bundles, so that they can share them, and a sandbox can be kept."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

THIS_ROW = "session_id = :session_id AND place = :place AND position = :position"
COPY = sa.text(f"INSERT INTO bundles (id, total, data) SELECT :id, size, bundle FROM checkpoints WHERE {THIS_ROW}")
NAME = sa.text(f"UPDATE checkpoints SET bundle = :id WHERE {THIS_ROW}")


def upgrade() -> None:
    op.add_column("sandboxes", sa.Column("is_kept", sa.Boolean()))
    op.add_column("checkpoints", sa.Column("is_pushed", sa.Boolean()))
    op.create_table(
        "bundles",
        sa.Column("id", sa.LargeBinary(), primary_key=True),
        sa.Column("below", sa.LargeBinary(), index=True),
        sa.Column("commit", sa.Text()),
        sa.Column("total", sa.BigInteger(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
    )
    connection = op.get_bind()
    keys = sa.text("SELECT session_id, place, position FROM checkpoints WHERE position > 0")
    for key in connection.execute(keys).mappings().all():  # one at a time, so that SQLite reuses the space
        values = {**key, "id": secrets.token_bytes(16)}
        connection.execute(COPY, values)
        connection.execute(NAME, values)
    for name, columns, condition in (
        ("checkpoints_by_bundle", ["bundle"], sa.text("position > 0")),
        ("checkpoints_stored", ["session_id", "size"], sa.text("size > 0")),
    ):
        op.create_index(name, "checkpoints", columns, sqlite_where=condition, postgresql_where=condition)
