"""Send, stop and approve: the events that a comment on GitHub would append."""

import re
import time

from aiohttp import web
from sqlalchemy import Connection

from bot import steering
from bot.pages.render import Problem, redirect
from bot.pages.visit import Routes, Visit
from bot.prompts import prompt
from bot.triggers.stopping import interrupt, remember_stop
from cowhand import events as e
from cowhand.session.state import State
from cowhand.store.log import Session, append, read_session


def awaiting(state: State) -> str:
    """Names what an approval form showed: the commits and calls, and the turn that ended with them or a plan."""
    return " ".join([str(state.latest.get(e.StatusIdle.type, 0)), *state.held.values(), *state.held_calls])


async def _steered(visit: Visit) -> Session:
    session = await visit.session()
    await visit.require_instructor(session.state.repository.key)
    return session


def _done(visit: Visit, session: Session) -> web.Response:
    is_script = visit.request.headers.get("Accept") == "text/plain"
    return web.Response(status=204) if is_script else redirect(f"/sessions/{session.id}#end")


async def _tell(visit: Visit, session: Session, words: str, budget: float | None = None) -> web.Response:
    message = steering.message(visit.viewer.name, words, session.state.origin.thread, budget=budget)
    await visit.bot.log.emit_event(session.id, *await steering.reconfigured(visit.bot, session), message)
    return _done(visit, session)


async def send(visit: Visit) -> web.Response:
    session, words = await _steered(visit), steering.clean(visit.form.get("text", ""))
    if not 0 < len(words) <= steering.LONGEST_MESSAGE:
        raise Problem(400, f"A message has from 1 to {steering.LONGEST_MESSAGE:,} characters.")
    return await _tell(visit, session, words)


async def set_budget(visit: Visit) -> web.Response:
    session, typed, most = await _steered(visit), visit.form.get("dollars", "").strip(), visit.bot.settings.max_budget
    if not (re.fullmatch(r"[0-9]*\.?[0-9]+", typed) and 0 < (dollars := float(typed)) <= most):
        raise Problem(400, f"A budget is more than $0 and at most ${most:g}.")
    return await _tell(visit, session, prompt("standing", kind="budget", dollars=dollars), dollars)


async def stop(visit: Visit) -> web.Response:
    session = await _steered(visit)
    if not await interrupt(visit.bot, session.id, f"{visit.viewer.name} asked"):
        raise Problem(409, "Nothing is running.")
    at = time.time() // 1  # GitHub counts whole seconds, and a request made later in this one must stand
    await visit.bot.database.write(lambda c: remember_stop(c, [session.id], at))
    return _done(visit, session)


async def approve(visit: Visit) -> web.Response:
    session = await _steered(visit)

    def write(connection: Connection) -> e.Event | None:
        state = read_session(connection, session.id, lock=True).state
        if state.status != "idle" or visit.form.get("shown") != awaiting(state):
            return None
        if not (approval := steering.approval_for(state)):
            return None
        message = steering.message(visit.viewer.name, approval.words, state.origin.thread, **approval.effects)
        append(connection, session.id, [message])
        return message

    if not (message := await visit.bot.database.write(write)):
        raise Problem(409, "The session has moved on since that was shown, so nothing was approved. Read it again.")
    await visit.bot.log.announce(session.id, [message])
    return _done(visit, session)


async def sign_out(visit: Visit) -> web.Response:
    return await visit.door.sign_in.sign_out(visit.request)


ROUTES: Routes = [
    ("POST", "/sessions/{session:\\w+}/send", send),
    ("POST", "/sessions/{session:\\w+}/budget", set_budget),
    ("POST", "/sessions/{session:\\w+}/stop", stop),
    ("POST", "/sessions/{session:\\w+}/approve", approve),
    ("POST", "/sign-out", sign_out),
]
