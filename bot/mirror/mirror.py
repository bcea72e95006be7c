"""Follows each log with a stored cursor, and keeps its status comments up to date."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, select, update

from bot import jobs
from bot.mirror.pacing import delay_for, deserves_a_comment
from bot.mirror.report import FOLDED, Report, Reports
from bot.mirror.status import render
from bot.outbox import Comment
from bot.pulls import watch
from bot.runtime import Bot
from cowhand import events as e
from cowhand.service import every
from cowhand.store.log import PAGE, Session, read_events
from cowhand.store.money import spent_by
from cowhand.store.schema import sessions
from cowhand.telemetry import record_error

s = sessions.c


@dataclass
class Page:
    """The next stretch of a log, with the reports as they stood before it."""

    session: Session
    cursor: int
    end: int
    events: list[e.Event]
    reports: Reports
    spent: float

    @classmethod
    def read(cls, connection: Connection, session_id: str) -> "Page":
        row = connection.execute(select(sessions).where(s.id == session_id)).one()
        end = min(row.position, row.mirrored + PAGE)
        events = read_events(connection, session_id, row.mirrored + 1, end + 1, FOLDED)
        reports = Reports.model_validate_json(row.report) if row.report else Reports()
        return cls(Session.from_row(row), row.mirrored, end, events, reports, spent_by(connection, session_id))


def comment_key(session_id: str, report: Report, thread: int) -> str:
    return f"{session_id}/status/{report.position}/{thread}"


async def current_report(bot: Bot, session_id: str) -> Report:
    while (page := await _advance(bot, session_id)).end < page.session.position:
        pass
    return page.reports.current


async def status_text(bot: Bot, session: Session) -> str:
    report = await current_report(bot, session.id)
    report.delivers = any(pull.own or name in session.state.pushes for name, pull in report.pulls.items())
    report.answers = report.answers if report.planning or not report.delivers else []
    return await render(report, session, await bot.database.read(lambda c: spent_by(c, session.id)), bot.settings)


async def follow_logs(bot: Bot) -> None:
    changed = asyncio.Event()

    def listener(_: str, new: Sequence[e.Event]) -> None:
        if any(isinstance(event, e.StatusIdle | e.SandboxStarted | e.PullChanged) for event in new):
            changed.set()

    async def advance_all() -> None:
        behind = select(s.id).where(s.mirrored < s.position)
        for session_id in await bot.database.read(lambda c: c.scalars(behind).all()):
            try:
                page = await _advance(bot, session_id)
            except Exception as error:  # one session must not hold up the others
                record_error("queue", error, session=session_id)
                continue
            if page.end < page.session.position:
                changed.set()

    bot.log.listeners.add(listener)
    await every(0.5, advance_all, "queue", sooner=changed)


async def _advance(bot: Bot, session_id: str) -> Page:
    """Folds one page into the reports, and queues what follows from it."""
    page = await bot.database.read(lambda c: Page.read(c, session_id))
    changed, milestones = _fold(page)
    comments = [
        each for report in changed async for each in _comments(bot, page, report, report.position in milestones)
    ]
    has_rested = any(isinstance(event, e.StatusIdle) for event in page.events)

    def write(connection: Connection) -> None:
        # Moving the cursor from where it was read is what keeps two bots from both posting.
        move = update(sessions).where(s.id == session_id, s.mirrored == page.cursor)
        if connection.execute(move.values(mirrored=page.end, report=page.reports.model_dump_json())).rowcount:
            for key, comment, delay in comments:
                jobs.put(connection, key, comment, delay)
            for name in page.session.state.pulls if has_rested else ():
                watch(connection, session_id, name)

    if page.end > page.cursor:
        await bot.database.write(write)
        bot.jobs.nudge()
    return page


def _fold(page: Page) -> tuple[list[Report], set[int]]:
    """The reports that changed, and the positions of those that reached a milestone."""
    changed, milestones = dict[int, Report](), set[int]()
    for event in page.events:
        for report in page.reports.add(event):
            changed[report.position] = report
            if isinstance(event, e.StatusIdle) or (isinstance(event, e.ToolUse) and report.steps == 1):
                milestones.add(report.position)
    return list(changed.values()), milestones


async def _comments(
    bot: Bot, page: Page, report: Report, is_milestone: bool
) -> AsyncIterator[tuple[str, Comment, float]]:
    """Each with its key, and how long it can wait."""
    session, repository = page.session, page.session.state.repository
    for thread in report.threads:
        comment = Comment(
            **bot.github.of(repository).address,
            thread=thread,
            body=await render(report, session, page.spent, bot.settings),
            edit_only=not deserves_a_comment(report, is_review=not repository.writable),
            urgent=report.status == "idle",
        )
        yield comment_key(session.id, report, thread), comment, delay_for(report, is_milestone, time.time())
