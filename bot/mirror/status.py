"""A report as the text of its status comment."""

import json
import time
from functools import partial

from bot.mirror.report import LONGEST_DIFF, Report
from bot.posts import post
from bot.text.aside import aside
from cowhand.config.settings import Settings
from cowhand.store.log import Session


async def render(report: Report, session: Session, spent: float, settings: Settings) -> str:
    seconds = report.seconds + (0 if report.status == "idle" else time.time() - report.since)
    calls = [(call.tool, json.dumps(call.input)) for call in report.held_calls.values()]
    write = partial(
        post,
        "status",
        held_calls=calls,
        report=report,
        state=session.state,
        session=session.id,
        duration=f"{seconds:.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min",
        spent=spent,
        log_url=settings.public_url and f"{settings.public_url.rstrip('/')}/sessions/{session.id}",
        longest_diff=LONGEST_DIFF // max(1, len(report.held)),
    )
    return await aside(write) if report.ending else write()  # only a finished one holds the model's long texts
