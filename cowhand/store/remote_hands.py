"""The register of machines that may dial in as hands."""

import re
import secrets
from fnmatch import fnmatchcase

from sqlalchemy import Connection, delete, select, update

from cowhand.errors import Misconfigured
from cowhand.session.state import State
from cowhand.store.database import time_of, upsert
from cowhand.store.leases import digest
from cowhand.store.schema import hands
from cowhand.tools import DEFAULT_HAND


def register(connection: Connection, name: str, repositories: list[str], description: str) -> str:
    """Returns the hand's new key. An earlier one stops working."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,39}", name) or name == DEFAULT_HAND:
        raise Misconfigured(f"A hand's name is lower-case letters, digits and dashes, and is not {DEFAULT_HAND}.")
    key = f"{name}.{secrets.token_urlsafe(32)}"
    values = {"key_hash": digest(key), "repositories": " ".join(repositories).lower(), "description": description}
    insert = upsert(connection, hands).values(name=name, created_at=time_of(connection), **values)
    connection.execute(insert.on_conflict_do_update(index_elements=["name"], set_=values))
    return key


def revoke(connection: Connection, name: str) -> bool:
    return connection.execute(delete(hands).where(hands.c.name == name)).rowcount > 0


def holder_of(connection: Connection, key: str) -> str | None:
    name: str | None = connection.scalar(select(hands.c.name).where(hands.c.key_hash == digest(key)))
    return name


def mark_seen(connection: Connection, name: str) -> None:
    connection.execute(update(hands).where(hands.c.name == name).values(seen_at=time_of(connection)))


def granted(connection: Connection, state: State) -> dict[str, str]:
    """The description of each hand that the repository's config picks and the operator allows it."""
    repository = state.repository.name.lower()
    return {
        row.name: row.description
        for row in connection.execute(select(hands).where(hands.c.name.in_(state.config.hands)))
        if any(fnmatchcase(repository, pattern) for pattern in row.repositories.split())
    }
