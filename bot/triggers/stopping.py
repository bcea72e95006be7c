"""Closing a thread, or taking the label off, stops the work on it."""

import time

from sqlalchemy import Connection, delete

from bot.github.payloads import User
from bot.pulls import is_open
from bot.runtime import Bot
from bot.triggers.call import Place
from cowhand import events as e
from cowhand.store import facts, schema
from cowhand.store.log import Session, append, read_session

STALE_SECONDS = 2 * 86400  # an older request is not started anyway
REASONS = {
    "closed": "{who} closed #{number}",
    "unlabeled": "{who} took the label off",
    "deleted": "#{number} was deleted",
    "transferred": "#{number} moved to another repository",
    "command": "{who} asked",
}


async def stop(bot: Bot, place: Place, action: str, sender: User, at: float, key: str = "") -> bool:
    """Returns whether there was anything to stop."""
    reason, stopped = REASONS[action].format(who=sender.login, number=place.number), False
    sessions = await place.sessions(bot)
    subjects = [] if sessions else [place.alias()]
    for session in sessions:
        is_overtaken = at < session.state.requested_at
        if is_overtaken or (action == "closed" and await _was_merged(bot, session, place)):
            continue
        closed = place.number if action == "closed" else None
        stopped |= await interrupt(bot, session.id, reason, key or f"{action}:{place.number}:{at}", closed)
        subjects += [session.id, place.alias()]  # its issue and its pull request are two places
    await bot.database.write(lambda c: remember_stop(c, subjects, at))
    return stopped


def stopped_at(connection: Connection, *subjects: str) -> float:
    """A request that waits to be tried again, or is delivered late, can be overtaken by its own stop."""
    return max(float(facts.get(connection, f"stopped/{each}") or 0) for each in subjects)


def remember_stop(connection: Connection, subjects: list[str], at: float) -> None:
    name, moment = schema.facts.c.name, schema.facts.c.value
    too_old = moment < str(time.time() - STALE_SECONDS)  # as text: other facts are not numbers
    connection.execute(delete(schema.facts).where(name.startswith("stopped/"), too_old))
    for each in sorted(subjects):
        facts.put(connection, f"stopped/{each}", str(max(at, stopped_at(connection, each))))


async def interrupt(bot: Bot, session_id: str, reason: str, key: str | None = None, closed: int | None = None) -> bool:
    """A session that only waits is stopped too, so that no check or stray comment wakes it.

    A pull request whose closing is the reason counts as waited for, since a look may have logged the closing first.
    """
    event = e.UserInterrupt(reason=reason)

    def write(connection: Connection) -> bool:
        state = read_session(connection, session_id, lock=True).state  # one act can bring several deliveries
        is_waiting = state.question or any(is_open(pull) or pull.number == closed for pull in state.pulls.values())
        if state.status == "idle" and (state.stop_reason == "stopped" or not is_waiting):
            return False
        append(connection, session_id, [event], key=key)
        return True

    is_stopped = await bot.database.write(write)
    if event.position:  # unless its key was there already
        await bot.log.announce(session_id, [event])
    return is_stopped


async def _was_merged(bot: Bot, session: Session, place: Place) -> bool:
    """A merge closes the issue too. Work that is under way goes on, into a new pull request."""
    state = session.state
    here = next((each for each in state.grant.repositories if each.id == place.repository), state.repository)
    if not (pull := state.pulls.get(here.name)):
        return False
    return bool((await bot.github.of(here).get(f"pulls/{pull.number}"))["merged"])
