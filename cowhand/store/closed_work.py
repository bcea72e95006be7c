"""Drops the checkpoints of work whose pull requests are merged or closed."""

from functools import partial

from sqlalchemy import Connection, delete, func, literal_column, select, update

from cowhand import events as e
from cowhand.session.state import State
from cowhand.store.checkpoints import OF_FILES, discard, release
from cowhand.store.database import Database, time_of
from cowhand.store.schema import checkpoints, sessions, unpushed
from cowhand.store.space import reclaim_space

c = checkpoints.c
s = sessions.c
GRACE_SECONDS = 7 * 86400  # for a fork, or for work that was closed by mistake
MAY_HAVE_ENDED = ("merged", "closed", "pushed")  # the last, to a person's pull request
SMALL_HISTORY = 2**20  # a larger one gets that grace only for its unpushed changes


def is_closed(state: State) -> bool:
    was_asked_again = state.latest.get(e.UserMessage.type, 0) > state.latest.get(e.PullChanged.type, 0)
    return _has_ended(state) and not was_asked_again


def _has_ended(state: State) -> bool:
    pulls = state.pulls.values()
    return state.status == "idle" and bool(pulls) and all(pull.state in ("merged", "closed") for pull in pulls)


async def drop_checkpoints(database: Database) -> None:
    stored = select(s.id).join(checkpoints, c.session_id == s.id).where(c.size > literal_column("0"))
    ended = stored.where(s.outcome.in_(MAY_HAVE_ENDED), s.status == "idle").group_by(s.id, s.updated_at)
    due = ended.having((func.sum(c.size) > SMALL_HISTORY) | (s.updated_at < database.clock() - GRACE_SECONDS))
    for session_id in await database.read(lambda connection: connection.scalars(due).all()):
        await database.write(partial(_drop, session_id=session_id))
    await reclaim_space(database)


def _drop(connection: Connection, session_id: str) -> None:
    row = connection.execute(select(s.state, s.updated_at).where(s.id == session_id).with_for_update()).first()
    if not row or not _has_ended(state := State.model_validate_json(row.state)):
        return
    _drop_childrens(connection, session_id)
    is_given_up = is_closed(state) and row.updated_at < time_of(connection) - GRACE_SECONDS
    places = select(c.place, func.max(c.position)).where(c.session_id == session_id, OF_FILES).group_by(c.place)
    for place, position in connection.execute(places).all():
        here = (c.session_id == session_id) & (c.place == place)
        discard(connection, here & (c.position < position))
        # The latest row stays, so that work which is reopened knows whether it has lost anything.
        latest = connection.execute(select(c.bundle, c.is_pushed).where(here)).one()
        if latest.is_pushed or is_given_up:
            connection.execute(update(checkpoints).where(here).values(bundle=b"", size=0))
            release(connection, [latest.bundle])
            connection.execute(delete(unpushed).filter_by(session_id=session_id, place=place))


def _drop_childrens(connection: Connection, parent: str) -> None:
    """Whatever they did, they have handed back."""
    for child in connection.scalars(select(s.id).where(s.parent == parent, s.status == "idle")).all():
        _drop_childrens(connection, child)
        discard(connection, c.session_id == child)
        connection.execute(delete(checkpoints).where(c.session_id == child))
        connection.execute(delete(unpushed).filter_by(session_id=child))
