"""Acts on a call: carries out its command, or else passes it to the agent."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable

from sqlalchemy import Connection, select

from bot.access import may_instruct, was_lately_refused
from bot.github.errors import Refused
from bot.github.payloads import timestamp
from bot.mirror.mirror import comment_key, current_report, status_text
from bot.outbox import take_turn
from bot.posts import post
from bot.prompts import prompt
from bot.runtime import Bot
from bot.steering import approval_for
from bot.text.aside import parsed
from bot.text.commands import Command, parse_command
from bot.triggers.call import Call
from bot.triggers.requests import Request
from bot.triggers.stopping import STALE_SECONDS, stop, stopped_at
from cowhand.config.grant import may_allow
from cowhand.config.repository import valid_host_pattern
from cowhand.service import cancel
from cowhand.store.log import Session, has_key
from cowhand.store.schema import jobs

# Two bots with people's accounts could otherwise answer each other for ever.
THREAD_BURST, THREAD_INTERVAL = 20, 180


async def hear(bot: Bot, call: Call, identify: Callable[[], Awaitable[str | None]] | None = None) -> None:
    """`identify` finds the call's key where its payload had none."""
    async with call.place.lane():
        repo = bot.github.repo(call.place.installation, call.place.repository)
        command = await _command_in(call, await bot.github.slug())
        sessions = await call.place.sessions(bot)
        request = Request(bot, repo, call, sessions, command.name if command else None)
        # What a request needs is fetched while GitHub is asked about its sender: one round trip less.
        if not was_lately_refused(repo, call.sender) and request.is_for_the_agent:
            request.prefetch()
        try:
            allowed, key = await asyncio.gather(may_instruct(repo, call.sender), _key(call, identify))
            allowed = allowed and (not request.is_abroad or await may_instruct(request.home, call.sender))
            if allowed and key and not await _was_heard(bot, sessions, key):
                call.key = key
                await _obey(bot, request, command or Command(""))
        finally:
            await cancel(request.fetches)


async def _command_in(call: Call, slug: str) -> Command | None:
    """In a review of several parts, no command is the whole message. Those that hold the agent back count anyway."""
    parts = [text for text in (call.text, *(note.comment.body for note in call.notes)) if text.strip()]
    for text in parts:
        if text != call.text and "`plan`" in text:  # in a note on code, that is a name
            continue
        command = await parsed(parse_command, text, slug, call.issue.pull_request)
        if command and (len(parts) == 1 or command.name in ("stop", "plan")):
            return command
    return None


async def _key(call: Call, identify: Callable[[], Awaitable[str | None]] | None) -> str | None:
    return await identify() if identify else call.key


async def _was_heard(bot: Bot, sessions: list[Session], key: str) -> bool:
    return bool(sessions) and await bot.database.read(lambda c: any(has_key(c, s.id, key) for s in sessions))


async def _obey(bot: Bot, request: Request, command: Command) -> None:
    call = request.call
    if command.name == "stop":
        await call.react(bot)
        if not await stop(bot, call.place, "command", call.sender, call.at, call.key):
            await call.reply(bot, "not_running")
        return None
    subjects = [call.place.alias(), *([request.session.id] if request.session else [])]
    has_room, last_stop = await bot.database.write(lambda c: (_has_room(c, call), stopped_at(c, *subjects)))
    if not has_room:
        return await call.answer(bot, post("reply", kind="too_many"), key=f"too-many:{time.time() // 3600}")
    await call.react(bot)
    if (age := time.time() - call.at) > STALE_SECONDS:
        return await request.decline("stale", days=int(age // 86400))
    if call.at < last_stop and request.is_for_the_agent:
        return await request.decline("overtaken")
    try:
        await _carry_out(bot, request, command)
    except Refused as refusal:
        await request.decline("refused", problem=str(refusal))


def _has_room(connection: Connection, call: Call) -> bool:
    """A call counts once, however often GitHub's failures have it tried again."""
    was_counted = connection.scalar(select(jobs.c.key).where(jobs.c.key == call.reaction_key)) is not None
    return was_counted or not take_turn(connection, f"thread {call.place.alias()}", THREAD_INTERVAL, THREAD_BURST)


async def _carry_out(bot: Bot, request: Request, command: Command) -> None:
    call, session = request.call, request.session
    match command.name, session:
        case "help", _:
            await call.reply(bot, "help", slug=await bot.github.slug())
        case "review", _ if not call.issue.pull_request:
            await call.reply(bot, "not_a_pull_request")
        case "review" | "retry", _:
            await request.send(prompt("standing", kind=command.name))
        case "plan", _:
            await request.send(plan_only=True)
        case "status" | "approve" | "budget" | "allow", None:
            await call.reply(bot, "no_session")
        case "status", _ if request.is_abroad:
            await call.reply(bot, "abroad")
        case "budget", _:
            await _set_budget(bot, request, command.argument)
        case "allow", _:
            await _allow(bot, request, command.argument)
        case "status", Session() as session:
            await call.answer(bot, await status_text(bot, session))
        case "approve", Session() as session:
            await _approve(bot, request, session)
        case _:
            await request.send()


async def _set_budget(bot: Bot, request: Request, amount: str) -> None:
    digits = amount.strip("$ ")
    dollars = float(digits) if re.fullmatch(r"\d*\.?\d+", digits) else 0
    if 0 < dollars <= bot.settings.max_budget:
        await request.send(prompt("standing", kind="budget", dollars=dollars), budget=dollars)
    else:
        await request.call.reply(bot, "bad_budget", most=bot.settings.max_budget)


async def _allow(bot: Bot, request: Request, typed: str) -> None:
    try:
        host = valid_host_pattern(typed)
        if not may_allow(host, bot.settings):
            raise ValueError("the operator's COWHAND_ALLOWED_HOSTS does not list it")
    except ValueError as error:
        await request.call.reply(bot, "bad_host", host=typed, problem=str(error))
    else:
        await request.send(prompt("standing", kind="allow", host=host), allows_host=host)


async def _approve(bot: Bot, request: Request, session: Session) -> None:
    if not (approval := approval_for(session.state)):
        return await request.call.reply(bot, "nothing_to_approve")
    if "approves" in approval.effects and not await _was_shown(bot, session, request.call.at):
        return await request.call.reply(bot, "not_shown_yet")
    await request.send(approval.words, **approval.effects)


async def _was_shown(bot: Bot, session: Session, at: float) -> bool:
    """An approval covers what its sender could read. Both times are GitHub's."""
    report = await current_report(bot, session.id)
    state, shown = session.state, {name: held.commit for name, held in report.held.items()}
    is_same = shown == state.held and report.held_calls.keys() == state.held_calls.keys()
    if state.status != "idle" or report.status != "idle" or not is_same or not report.threads:
        return False
    key = comment_key(session.id, report, report.threads[0])
    posted = await bot.jobs.wait_for(key, 5)
    if not posted or "error" in posted or "updated_at" not in posted:
        return False
    return timestamp(posted["updated_at"]) <= at
