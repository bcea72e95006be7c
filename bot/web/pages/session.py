"""One session: its timeline, the stream that keeps that live, and its diff."""

import asyncio
from functools import partial
from typing import Any

from aiohttp import web
from sqlalchemy import Connection, select

from bot.forge.errors import Refused, Unavailable
from bot.forge.git import PLAIN_DIFF, GitError
from bot.web.pages.layers import tally
from bot.web.pages.render import Problem, fragment, headers
from bot.web.pages.timeline import LONGEST_MESSAGE, PAGE, read_rows
from bot.web.pages.visit import Routes, Visit
from bot.web.sse import Stream, serve_stream
from cowhand.config.grant import Repository
from cowhand.session.timeline import full_text, printable
from cowhand.session.waits import has_something_to_stop, to_approve
from cowhand.store.log import NoSuchSession, Session, held_pushes
from cowhand.store.money import spent_by
from cowhand.store.schema import sessions

TICK_SECONDS = 0.3
LONGEST_DIFF = 300_000
MOST_CHILDREN = 100
MOST_TO_TALLY = 2000  # while a page waits; the stream does the rest
PARTS = ("heading", "facts", "decision", "controls")


async def _standing(visit: Visit, session: Session, most_to_tally: int | None = MOST_TO_TALLY) -> dict[str, Any]:
    """What surrounds the timeline."""
    state = session.state

    def read(connection: Connection) -> dict[str, Any]:
        children = select(sessions).where(sessions.c.parent == session.id).order_by(sessions.c.created_at)
        return {
            "children": list(map(Session.from_row, connection.execute(children.limit(MOST_CHILDREN)))),
            "spent": spent_by(connection, session.id),
            "held": held_pushes(connection, session),
        }

    return await visit.site.log.database.read(read) | {
        "session": session,
        "state": state,
        "tally": await tally(visit.site.log.database, session, most_to_tally),
        "awaiting": to_approve(state),
        "can_stop": has_something_to_stop(state),
        "longest_diff": LONGEST_DIFF,
    }


async def show_timeline(visit: Visit) -> web.Response:
    session = await visit.session()
    stop = min(visit.number("before") or session.position + 1, session.position + 1)
    start = max(1, stop - PAGE)
    rows, resume = await visit.site.log.database.read(lambda c: read_rows(c, session.id, start, stop))
    values = await _standing(visit, session) | {"rows": rows, "start": start, "stop": stop, "resume": resume}
    return await asyncio.to_thread(visit.page, "session", **values, page_size=PAGE)


async def stream_timeline(visit: Visit) -> web.StreamResponse:
    first, database = await visit.session(), visit.site.log.database
    resumed = visit.number("Last-Event-ID", visit.request.headers) or visit.number("from") or first.position + 1
    drafting = select(sessions.c.draft).where(sessions.c.id == first.id)

    async def produce(stream: Stream) -> None:
        start, seen, last_reply = resumed, 0, ""
        sent: dict[str, str] = {}

        async def update(part: str, html: str) -> None:
            if sent.get(part) != html:
                sent[part] = html
                await stream.send("part", {"id": part, "html": html})

        while session := await _still_visible(visit):
            changed = session.position != seen
            while seen < session.position:
                stop = min(start + PAGE, session.position + 1)
                rows, start = await database.read(partial(read_rows, session_id=first.id, start=start, stop=stop))
                html = await asyncio.to_thread(fragment, "rows", rows=rows, session=session)
                await stream.send("rows", html, start)
                seen = stop - 1
            if changed or session.state.children:  # a child's progress is not in this log
                standing = await _standing(visit, session, None)
                last_reply = standing["tally"].last_reply
                for part in PARTS:
                    await update(part, await asyncio.to_thread(fragment, part, visit=visit, **standing))
            draft = await database.read(lambda c: c.scalar(drafting)) or ""
            await update("draft", fragment("draft", draft="" if draft in last_reply else draft[-LONGEST_MESSAGE:]))
            await asyncio.sleep(TICK_SECONDS)
        await stream.send("refused", {})

    return await serve_stream(visit.request, produce)


async def _still_visible(visit: Visit) -> Session | None:
    try:
        return await visit.session() if await visit.door.sign_in.viewer(visit.request) else None
    except NoSuchSession:
        return None


async def show_event(visit: Visit) -> web.Response:
    """Whatever a page had to cut."""
    session, position = await visit.session(), visit.number("position", visit.request.match_info) or 0
    if not (found := await visit.site.log.get_events(session.id, position, position + 1)):
        raise Problem(404, "The log has no such event.")
    return web.Response(text=printable(full_text(found[0])), headers=headers())


async def _pushed_diff(visit: Visit, session: Session, repository: Repository, commit: str) -> dict[str, str]:
    cache, base = visit.site.cache, session.state.base_of(repository)
    about = {"repository": repository.name, "commit": commit, "base": base, "diff": "", "problem": ""}
    try:
        git = cache.git(repository)
        if not await git.succeeds("cat-file", "-e", "--end-of-options", commit):
            git = await cache.refresh(repository, commit)
        span = f"refs/heads/{base}...{commit}"
        diff = await git.text("diff", *PLAIN_DIFF, "--stat", "--patch", "-M", span, limit=LONGEST_DIFF)
    except (GitError, Refused, Unavailable) as error:
        return about | {"problem": str(error)}
    return about | {"diff": diff}


async def show_diff(visit: Visit) -> web.Response:
    session = await visit.session()
    pushed = [
        await _pushed_diff(visit, session, repository, push.commit)
        for name, push in session.state.pushes.items()
        if (repository := session.state.grant.find(name))
    ]
    return await asyncio.to_thread(visit.page, "diff", pushed=pushed, **await _standing(visit, session))


ROUTES: Routes = [
    ("GET", "/sessions/{session:\\w+}", show_timeline),
    ("GET", "/sessions/{session:\\w+}/stream", stream_timeline),
    ("GET", "/sessions/{session:\\w+}/diff", show_diff),
    ("GET", "/sessions/{session:\\w+}/events/{position}", show_event),
]
