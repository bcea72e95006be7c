"""What waits for a person, oldest first."""

from collections import Counter
from typing import Any

from aiohttp import web
from sqlalchemy import Connection, Row, func, select, tuple_
from yarl import URL

from bot.web.pages.listing import latest_sessions, read_sessions
from bot.web.pages.needs import NAMES, read_need
from bot.web.pages.render import Problem
from bot.web.pages.repositories import repositories_of
from bot.web.pages.visit import Routes, Visit
from cowhand.session.results import inbox_of
from cowhand.store.schema import summaries, waits
from cowhand.store.summaries import name_of

PAGE = 20
LATEST = 8
ORDER = (waits.c.since, waits.c.session_id, waits.c.name)


async def show_inbox(visit: Visit) -> web.Response:
    view = await visit.view()
    if not view.repositories:
        return visit.page("welcome", slug=await visit.site.forge.slug(), **await repositories_of(visit, view))
    kind = visit.request.query.get("kind", "")
    if kind and kind not in NAMES:
        raise Problem(400, "There is no such kind of wait.")
    visible = waits.join(summaries, summaries.c.session_id == waits.c.session_id)
    allowed = view.covers(summaries.c.audience)
    counting = select(waits.c.kind, func.count()).select_from(visible).where(allowed).group_by(waits.c.kind)
    oldest = select(waits).select_from(visible).where(allowed, waits.c.kind.in_([kind] if kind else NAMES))
    if after := visit.request.query.get("after"):  # not an offset, since waits are answered between pages
        oldest = oldest.where(tuple_(*ORDER) > _read_cursor(after))
    oldest = oldest.order_by(*ORDER).limit(PAGE + 1)

    def read(connection: Connection) -> dict[str, Any]:
        listed = connection.execute(oldest).all()
        rows = listed[:PAGE]
        found = read_sessions(connection, view, [row.session_id for row in rows])
        needs = [
            (read_need(connection, session, wait), row.since)
            for row in rows
            if (session := found.get(row.session_id))
            for wait in inbox_of(session.state)
            if name_of(wait) == row.name
        ]
        return {
            "needs": needs,
            "later": _page_after(visit, rows[-1]) if len(listed) > PAGE else None,
            "counts": Counter({row[0]: row[1] for row in connection.execute(counting)}),
            "sessions": [each.session for each in latest_sessions(connection, view, LATEST)],
        }

    values = await visit.site.log.database.read(read)
    return visit.page("inbox", **values, view=view, kind=kind, names=NAMES)


def _page_after(visit: Visit, wait: Row[Any]) -> URL:
    return visit.request.rel_url.update_query(after=f"{wait.since!r} {wait.session_id} {wait.name}")


def _read_cursor(text: str) -> tuple[float, str, str]:
    try:
        since, session_id, name = text.replace("\0", "").split(" ", 2)
        return float(since), session_id, name
    except ValueError:
        raise Problem(400, "That is no place in the inbox.") from None


ROUTES: Routes = [("GET", "/", show_inbox)]
