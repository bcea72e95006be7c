"""Follows each log with a stored cursor, and keeps its status comments up to date."""

import asyncio
import time
from collections.abc import Sequence

from sqlalchemy import Connection, select, update

from bot import jobs
from bot.mirror.report import FOLDED, LONGEST_DIFF, Report, Reports
from bot.outbox import Comment
from bot.posts import post
from bot.pulls import watch
from bot.runtime import Bot
from cowhand import events as e
from cowhand.log import PAGE, Session, read_events
from cowhand.money import spent_by
from cowhand.schema import sessions
from cowhand.service import every
from cowhand.settings import Settings
from cowhand.telemetry import record_error

s = sessions.c
QUEUED_SECONDS = 3  # a wait shorter than this is not worth a comment
SHORTEST_EDIT_GAP = 5
EDIT_GAP_SHARE = 0.25  # of the time so far, so that edits grow with its logarithm
LONGEST_EDIT_GAP = 240


def comment_key(session_id: str, report: Report, thread: int) -> str:
    return f"{session_id}/status/{report.position}/{thread}"


def render(report: Report, session: Session, spent: float, settings: Settings) -> str:
    seconds = report.seconds + (0 if report.status == "idle" else time.time() - report.since)
    return post(
        "status",
        report=report,
        state=session.state,
        session=session.id,
        duration=f"{seconds:.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min",
        spent=spent,
        log_url=settings.public_url and f"{settings.public_url.rstrip('/')}/sessions/{session.id}",
        longest_diff=LONGEST_DIFF // max(1, len(report.held)),
    )


def _reports(stored: str | None) -> Reports:
    return Reports.model_validate_json(stored) if stored else Reports()


async def current_report(bot: Bot, session_id: str) -> Report:
    while await _advance(bot, session_id):
        pass
    return _reports(await bot.database.read(lambda c: c.scalar(select(s.report).where(s.id == session_id)))).current


async def status_text(bot: Bot, session: Session) -> str:
    report = await current_report(bot, session.id)
    report.delivers, report.answers = bool(report.pulls), []
    return render(report, session, await bot.database.read(lambda c: spent_by(c, session.id)), bot.settings)


async def follow_logs(bot: Bot) -> None:
    changed = asyncio.Event()

    def listener(_: str, new: Sequence[e.Event]) -> None:
        if any(isinstance(event, e.StatusIdle | e.SandboxStarted | e.PullChanged) for event in new):
            changed.set()

    async def advance(session_id: str) -> None:
        try:
            if await _advance(bot, session_id):
                changed.set()
        except Exception as error:  # one session must not hold up the others
            record_error("queue", error, session=session_id)

    async def advance_all() -> None:
        behind = select(s.id).where(s.mirrored < s.position)
        for session_id in await bot.database.read(lambda c: c.scalars(behind).all()):
            await advance(session_id)

    bot.log.listeners.add(listener)
    await every(0.5, advance_all, "queue", sooner=changed)


async def _advance(bot: Bot, session_id: str) -> bool:
    """Returns whether more of the log is left."""

    def read(connection: Connection) -> tuple[Session, int, Reports, list[e.Event], float]:
        row = connection.execute(select(sessions).where(s.id == session_id)).one()
        events = read_events(
            connection, session_id, row.mirrored + 1, min(row.position, row.mirrored + PAGE) + 1, FOLDED
        )
        return Session.from_row(row), row.mirrored, _reports(row.report), events, spent_by(connection, session_id)

    session, cursor, reports, events, spent = await bot.database.read(read)
    end, had_begun = min(session.position, cursor + PAGE), reports.current.position * bool(reports.current.steps)
    changed = {report.position: report for event in events for report in reports.add(event)}
    comments = [
        (comment_key(session_id, report, thread), *_comment(bot, session, report, thread, spent, had_begun))
        for report in changed.values()
        for thread in report.threads
    ]
    should_watch = any(isinstance(event, e.StatusIdle) for event in events)

    def write(connection: Connection) -> None:
        # Moving the cursor from where it was read is what keeps two bots from both posting.
        move = update(sessions).where(s.id == session_id, s.mirrored == cursor)
        if connection.execute(move.values(mirrored=end, report=reports.model_dump_json())).rowcount:
            for key, comment, delay in comments:
                jobs.put(connection, key, comment, delay)
            for name in session.state.pulls if should_watch else ():
                watch(connection, session_id, name)

    if end > cursor:
        await bot.database.write(write)
        bot.jobs.nudge()
    return end < session.position


def _comment(
    bot: Bot, session: Session, report: Report, thread: int, spent: float, had_begun: int
) -> tuple[Comment, float]:
    """The comment, and how long it can wait.

    Only a new comment notifies people. So none is posted while the answer may be moments away, nor beside
    a review, which is its own notification.
    """
    repository, is_over = session.state.repository, report.status == "idle"
    is_review = not repository.writable
    is_quiet = report.reviewed if is_over else report.status == "running" and (is_review or not report.steps)
    if is_over or (report.steps and had_begun != report.position):
        delay = 0.0
    elif not report.steps:
        delay = QUEUED_SECONDS
    else:
        so_far = report.seconds + time.time() - report.since
        delay = min(LONGEST_EDIT_GAP, max(SHORTEST_EDIT_GAP, so_far * EDIT_GAP_SHARE))
    body = render(report, session, spent, bot.settings)
    address = bot.github.of(repository).address
    return Comment(**address, thread=thread, body=body, edit_only=is_quiet, urgent=is_over), delay
