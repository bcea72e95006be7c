"""Notes that outlast a session, kept per repository."""

import re

from sqlalchemy import Connection, delete, select

from cowhand.errors import ToolError
from cowhand.store.database import time_of, upsert
from cowhand.store.schema import memories

MOST_NOTES = 100
MOST_CHARACTERS = 20_000


def note_path(path: str) -> str:
    return re.sub(r"^/*memories(/|$)", "", path.strip()).strip("/")


def read_notes(connection: Connection, repository: str) -> dict[str, str]:
    query = select(memories.c.path, memories.c.text).where(memories.c.repository == repository)
    return {row.path: row.text for row in connection.execute(query.order_by(memories.c.path))}


def write_note(connection: Connection, repository: str, repository_name: str, path: str, text: str) -> None:
    if not re.fullmatch(r"\w[\w ./-]{0,99}", path):
        raise ToolError("A note's name is up to 100 letters, digits, spaces, dots, dashes and slashes.")
    if len(text) > MOST_CHARACTERS or "\0" in text:
        raise ToolError(f"A note is plain text of at most {MOST_CHARACTERS:,} characters.")
    if not text.strip():
        raise ToolError("The note's text is empty. To remove a note, delete it.")
    if len(read_notes(connection, repository).keys() | {path}) > MOST_NOTES:
        raise ToolError(f"This repository has {MOST_NOTES} notes already. Delete or merge some.")
    values = {"repository_name": repository_name, "text": text, "updated_at": time_of(connection)}
    insert = upsert(connection, memories).values(repository=repository, path=path, **values)
    connection.execute(insert.on_conflict_do_update(index_elements=["repository", "path"], set_=values))


def delete_note(connection: Connection, repository: str, path: str) -> bool:
    query = delete(memories).where(memories.c.repository == repository, memories.c.path == path)
    return connection.execute(query).rowcount > 0
