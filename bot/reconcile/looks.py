"""A webhook, a poll, a timer and the log's advance all come down to this: a reason to look."""

from sqlalchemy import Connection

from bot.outbox.jobs import Job, put
from cowhand.store.database import time_of


class Look(Job, kind="watch"):
    session: str
    name: str  # of the repository
    asked_at: float


def ask_for_look(connection: Connection, session_id: str, name: str) -> None:
    put(connection, f"{session_id}/watch/{name}", Look(session=session_id, name=name, asked_at=time_of(connection)))
