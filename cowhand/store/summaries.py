"""Narrow copies of the sessions' states, and daily totals, so that lists and reports read no state.

Each row names its audience, so a query can leave out what its reader may not see before it counts.
"""

from collections.abc import Iterable, Sequence
from functools import cache

from sqlalchemy import Connection, Executable, bindparam, delete, insert, select, update

from cowhand.clock import day_of, start_of
from cowhand.session.privacy import audience_of
from cowhand.session.results import Count, inbox_of, search_text
from cowhand.session.state import State
from cowhand.session.waits import Wait
from cowhand.store.database import time_of, upsert, upsert_for
from cowhand.store.schema import audiences, charges, events, sessions, summaries, tallies, waits

_THIS = summaries.c.session_id == bindparam("session")
_READ = select(summaries.c.audience, summaries.c.waits).where(_THIS)
_UPDATE = update(summaries).where(_THIS)


def summarise(connection: Connection, session_id: str, state: State, at: float | None = None) -> bool:
    """Returns whether the session had no summary yet."""
    standing = inbox_of(state)
    audience = audience_of(state).model_dump_json()
    values = {
        "audience": audience,
        "active_at": at or time_of(connection),
        "status": state.status,
        "outcome": state.outcome,
        "waits": " ".join(map(name_of, standing)),
        "words": search_text(session_id, state),
    }
    old = connection.execute(_READ, {"session": session_id}).first()
    if old:
        connection.execute(_UPDATE, values | {"session": session_id})
    else:
        connection.execute(insert(summaries), values | {"session_id": session_id})
    if not old or old.audience != audience:
        _note_audience(connection, session_id, state, audience)
    if values["waits"] != (old.waits if old else ""):
        _replace_waits(connection, session_id, standing)
    return old is None


def past_spend(connection: Connection, session_id: str) -> list[Count]:
    rows = connection.execute(select(charges).filter_by(session_id=session_id))
    return [Count("dollars", row.person, start_of(row.day), row.dollars) for row in rows]


def tally(connection: Connection, session_id: str, counts: Iterable[Count]) -> None:
    """For those who may see the session now. One that has no summary yet is tallied when it gets one."""
    if not (counts := list(counts)) or not (summary := connection.execute(_READ, {"session": session_id}).first()):
        return
    for measure, label, at, amount in counts:
        row = {"measure": measure, "day": day_of(at), "audience": summary.audience, "label": label, "amount": amount}
        connection.execute(_add_to_tally(connection.dialect.name), row)


@cache
def _add_to_tally(dialect: str) -> Executable:
    adding = upsert_for(dialect, tallies)
    total = {"amount": tallies.c.amount + adding.excluded.amount}
    return adding.on_conflict_do_update(index_elements=list(tallies.primary_key), set_=total)


def name_of(wait: Wait) -> str:
    return f"{wait.key}/{wait.repository or ''}"


def _note_audience(connection: Connection, session_id: str, state: State, audience: str) -> None:
    """The newest session has the repository's present name."""
    created_at = connection.scalar(select(sessions.c.created_at).filter_by(id=session_id))
    values = {"name": state.repository.name, "named_at": created_at}
    adding = upsert(connection, audiences).values(audience=audience, **values)
    is_newer = audiences.c.named_at <= created_at
    connection.execute(adding.on_conflict_do_update(index_elements=["audience"], set_=values, where=is_newer))


def _replace_waits(connection: Connection, session_id: str, standing: Sequence[Wait]) -> None:
    known = connection.scalars(delete(waits).filter_by(session_id=session_id).returning(waits.c.name)).all()
    for wait in standing:
        since = connection.scalar(select(events.c.at).filter_by(session_id=session_id, position=wait.position))
        since = since or time_of(connection)
        connection.execute(insert(waits).values(session_id=session_id, name=name_of(wait), kind=wait.kind, since=since))
        if name_of(wait) not in known and wait.kind != "ready":  # a review is how work is meant to end
            tally(connection, session_id, [Count("waits", wait.kind, since)])
