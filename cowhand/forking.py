"""Starts a session from a point in another's log."""

from sqlalchemy import Connection, case, func, insert, literal, select, update

from cowhand import events as e
from cowhand.errors import Failure, Misconfigured
from cowhand.log import PAGE, SHARED_POOL, Log, Session, append, create_session, new_session_id, read_events
from cowhand.money import price_of
from cowhand.prompts import prompt
from cowhand.schema import checkpoints, sessions
from cowhand.settings import Settings


async def fork_session(
    log: Log, settings: Settings, source: Session, position: int, model: str | None, message: str | None
) -> Session:
    if not 2 < position <= source.position:
        raise Misconfigured(f"--at must be between 3 and {source.position}.")
    try:
        price_of(model or settings.model, settings)
    except Failure as failure:
        raise Misconfigured(f"{failure} {failure.next_step}") from None
    fork = new_session_id()
    pool = SHARED_POOL if source.state.repository.id else fork

    def copy(connection: Connection) -> None:
        created, configured = read_events(connection, source.id, 1, 3)
        assert isinstance(created, e.SessionCreated) and isinstance(configured, e.SessionConfigured)
        create_session(connection, fork, created.model_copy(update={"ancestors": []}), configured, pool)
        # Positions stay the same, since the context and the model's own words refer to them.
        for start in range(3, position + 1, PAGE):
            page = read_events(connection, source.id, start, min(start + PAGE, position + 1))
            append(connection, fork, page)
            configured = next((each for each in page[::-1] if isinstance(each, e.SessionConfigured)), configured)
        _copy_checkpoints(connection, source.id, fork, position)
        connection.execute(update(sessions).where(sessions.c.id == fork).values(cost=0, mirrored=position))
        grant = configured.grant
        changes = {"branch": f"{grant.branch}-{fork[:6]}", "own_branch": True}
        configured.grant = grant.model_copy(update=changes)
        configured.config = configured.config.model_copy(update={"model": model} if model else {})
        text = prompt("forked", branch=configured.grant.branch, message=message)
        opening = e.UserMessage(author=source.state.requester, text=text, summary=message or "forked")
        forked = e.SessionForked(source=source.id, branch=grant.branch)
        append(connection, fork, [forked, configured, e.StatusIdle(stop_reason="stopped"), opening])

    await log.database.write(copy)
    await log.wake(fork)
    return await log.get_session(fork)


def _copy_checkpoints(connection: Connection, source: str, fork: str, position: int) -> None:
    c = checkpoints.c
    latest = select(c.place, func.max(c.position)).where(c.session_id == source, c.position <= position)
    for place, at in connection.execute(latest.group_by(c.place)).all():
        covers = case((c.covers > position, position), else_=c.covers)
        row = select(literal(fork), c.place, c.position, covers, c.size, c.bundle)
        row = row.where(c.session_id == source, c.place == place, c.position == at)
        columns = ["session_id", "place", "position", "covers", "size", "bundle"]
        connection.execute(insert(checkpoints).from_select(columns, row))
