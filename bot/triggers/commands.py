"""Decides what a call is: a command, if that is the whole message, or else a request for the agent."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from weakref import WeakValueDictionary

from bot.access import may_instruct, was_lately_refused
from bot.github.errors import Refused
from bot.mirror.mirror import comment_key, current_report, status_text
from bot.outbox import take_turn
from bot.posts import post
from bot.prompts import prompt
from bot.runtime import Bot
from bot.text.mentions import calls_bot, request_text
from bot.triggers.call import Call
from bot.triggers.requests import Request
from bot.triggers.stopping import stop
from cowhand.config import valid_host_pattern
from cowhand.grant import may_allow
from cowhand.log import Session, has_key
from cowhand.service import cancel

COMMAND = re.compile(
    r"(?P<bare>stop|retry|status|approve|help|review)[.!]*"
    r"|(?P<budget>budget):?\s+(?P<dollars>[-$]*\s?[\d.,]*\d\$?)[.!]?"
    r"|(?P<allow>allow):?\s+[`<]?(?P<host>\S*[.:]\S*?)[`>]?[.!]?"
    r"|(?P<plan>plan)(?:[:,.!]?\s.*|[.!]*)",
    re.IGNORECASE | re.DOTALL,
)
STALE_SECONDS = 2 * 86400
# Two bots with people's accounts could otherwise answer each other for ever.
THREAD_BURST, THREAD_INTERVAL = 20, 180

_lanes: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


@dataclass(frozen=True)
class Command:
    name: str
    argument: str = ""


def parse_command(text: str, slug: str) -> Command | None:
    if not calls_bot(text, slug) or not (match := COMMAND.fullmatch(request_text(text, slug))):
        return None
    name = match["bare"] or match["budget"] or match["allow"] or match["plan"]
    return Command(name.lower(), match["dollars"] or match["host"] or "")


async def hear(bot: Bot, call: Call, identify: Callable[[], Awaitable[str | None]] | None = None) -> None:
    """`identify` finds the call's key where its payload had none."""
    async with _lanes.setdefault(call.place.alias(), asyncio.Lock()):  # a thread's calls, in order
        repo = bot.github.repo(call.place.installation, call.place.repository)
        command = None if call.notes else parse_command(call.text, await bot.github.slug())
        sessions = await call.place.sessions(bot)
        request = Request(bot, repo, call, sessions, command.name if command else None)
        # What a request needs is fetched while GitHub is asked about its sender: one round trip less.
        if not was_lately_refused(repo, call.sender) and request.is_for_the_agent:
            request.prefetch()
        try:
            allowed, key = await asyncio.gather(may_instruct(repo, call.sender), _key(call, identify))
            if allowed and key and not await _was_heard(bot, sessions, key):
                call.key = key
                await _obey(bot, request, command or Command(""))
        finally:
            await cancel(request.fetches)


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
    name = f"thread {call.place.alias()}"
    if await bot.database.write(lambda c: take_turn(c, name, THREAD_INTERVAL, THREAD_BURST)):
        return await call.answer(bot, post("reply", kind="too_many"), key=f"too-many:{time.time() // 3600}")
    await call.react(bot)
    if (age := time.time() - call.at) > STALE_SECONDS:
        return await call.reply(bot, "stale", days=int(age // 86400))
    try:
        await _carry_out(bot, request, command)
    except Refused as refusal:
        await call.reply(bot, "refused", problem=str(refusal))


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
        case "budget", _:
            await _set_budget(bot, request, command.argument)
        case "allow", _:
            await _allow(bot, request, command.argument)
        case "status" | "approve", None:
            await call.reply(bot, "no_session")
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
    state, call = session.state, request.call
    conflicted = [pull for pull in state.pulls.values() if pull.waiting_for == "leave_to_merge"]
    if not (state.held or state.planning):
        if conflicted:
            return await request.send(prompt("standing", kind="approve_merge", base=conflicted[0].base))
        return await call.reply(bot, "nothing_to_approve")
    if not await _was_shown(bot, session, call.at):
        return await call.reply(bot, "not_shown_yet")
    commits = list(state.held.values())
    kind = "approve_push" if commits else "approve_plan"
    await request.send(prompt("standing", kind=kind, commits=commits), approves=commits)


async def _was_shown(bot: Bot, session: Session, at: float) -> bool:
    """An approval covers what its sender could read. Both times are GitHub's."""
    report = await current_report(bot, session.id)
    shown = {name: held.commit for name, held in report.held.items()}
    if session.state.status != "idle" or report.status != "idle" or shown != session.state.held:
        return False
    key = comment_key(session.id, report, report.threads[0])
    posted = await bot.jobs.wait_for(key, 5) if report.threads else None
    if not posted or "error" in posted or "updated_at" not in posted:
        return False
    return datetime.fromisoformat(posted["updated_at"]).timestamp() <= at
