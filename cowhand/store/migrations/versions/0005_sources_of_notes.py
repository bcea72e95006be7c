"""A note gets the private repositories that it may draw on.

Which session wrote an older note is not known, so it gets those of all its repository's sessions.
"""

import json

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("memories", sa.Column("sources", sa.Text(), nullable=False, server_default="[]"))
    connection = op.get_bind()
    states = sa.text("SELECT state FROM sessions WHERE repository = :repository")
    scope = sa.text("UPDATE memories SET sources = :sources WHERE repository = :repository")
    for repository in connection.scalars(sa.text("SELECT DISTINCT repository FROM memories")).all():
        sources: dict[str, object] = {}
        for state in connection.scalars(states, {"repository": repository}):
            sources |= {key: each for key, each in json.loads(state)["siblings"].items() if each["private"]}
        connection.execute(scope, {"repository": repository, "sources": json.dumps(list(sources.values()))})
