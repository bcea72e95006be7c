"""Closing a thread, or taking the label off, stops the work on it."""

from bot.github.payloads import User
from bot.runtime import Bot
from bot.triggers.call import Place
from cowhand import events as e
from cowhand.log import Session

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
    for session in await place.sessions(bot):
        is_overtaken = at < session.state.requested_at
        if is_overtaken or (action == "closed" and await _was_merged(bot, session)):
            continue
        stopped |= await interrupt(bot, session, reason, key=key or f"{action}:{place.number}:{at}")
    return stopped


async def interrupt(bot: Bot, session: Session, reason: str, key: str | None = None) -> bool:
    """A session that only waits is stopped too, so that no check or stray comment wakes it."""
    state = session.state
    is_waiting = state.question or any(pull.state in ("draft", "ready") for pull in state.pulls.values())
    if state.status == "idle" and (state.stop_reason == "stopped" or not is_waiting):
        return False
    await bot.log.emit_event(session.id, e.UserInterrupt(reason=reason), key=key)
    return True


async def _was_merged(bot: Bot, session: Session) -> bool:
    """A merge closes the issue too. Work that is under way goes on, into a new pull request."""
    state = session.state
    if not (pull := state.pulls.get(state.repository.name)):
        return False
    return bool((await bot.github.of(state.repository).get(f"pulls/{pull.number}"))["merged"])
