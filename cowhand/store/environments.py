"""Each repository's environment as its latest sandbox had it, for the dashboard."""

from pydantic import BaseModel
from sqlalchemy import Connection, delete, select

from cowhand.session.privacy import Audience
from cowhand.store import facts, schema

PREFIX = "environment of "


class Environment(BaseModel):
    session_id: str
    audience: Audience  # of that session, since a recipe can draw on the owner's private defaults
    seen_at: float
    recipe: str  # as YAML
    tools: list[str]
    test_commands: list[str]
    untested: str | None


def keep_environment(connection: Connection, environment: Environment) -> None:
    facts.put(connection, PREFIX + environment.audience.write[0], environment.model_dump_json())


def forget_environments_of(connection: Connection, session_id: str) -> None:
    f = schema.facts.c
    seen_by_it = f.value.startswith(f'{{"session_id":"{session_id}"', autoescape=True)
    connection.execute(delete(schema.facts).where(f.name.startswith(PREFIX), seen_by_it))


def read_environments(connection: Connection, repositories: list[str]) -> dict[str, Environment]:
    query = select(schema.facts).where(schema.facts.c.name.in_([PREFIX + key for key in repositories]))
    return {
        row.name.removeprefix(PREFIX): Environment.model_validate_json(row.value) for row in connection.execute(query)
    }
