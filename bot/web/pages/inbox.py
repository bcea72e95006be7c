"""What waits for a person, oldest first."""

from collections import Counter
from typing import Any

from aiohttp import web
from sqlalchemy import Connection, func, select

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


async def show_inbox(visit: Visit) -> web.Response:
    view = await visit.view()
    if not view.repositories:
        return visit.page("welcome", slug=await visit.site.forge.slug(), **await repositories_of(visit, view))
    kind, skipped = visit.request.query.get("kind", ""), visit.number("skip") or 0
    if kind and kind not in NAMES:
        raise Problem(400, "There is no such kind of wait.")
    visible = waits.join(summaries, summaries.c.session_id == waits.c.session_id)
    allowed = view.covers(summaries.c.audience)
    counting = select(waits.c.kind, func.count()).select_from(visible).where(allowed).group_by(waits.c.kind)
    oldest = select(waits).select_from(visible).where(allowed, waits.c.kind.in_([kind] if kind else NAMES))
    oldest = oldest.order_by(waits.c.since, waits.c.session_id, waits.c.name).offset(skipped).limit(PAGE)

    def read(connection: Connection) -> dict[str, Any]:
        rows = connection.execute(oldest).all()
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
            "counts": Counter({row[0]: row[1] for row in connection.execute(counting)}),
            "sessions": [each.session for each in latest_sessions(connection, view, LATEST)],
        }

    values = await visit.site.log.database.read(read)
    total = values["counts"][kind] if kind else values["counts"].total()
    later = visit.request.rel_url.update_query(skip=skipped + PAGE) if skipped + PAGE < total else None
    return visit.page("inbox", **values, view=view, kind=kind, names=NAMES, later=later)


ROUTES: Routes = [("GET", "/", show_inbox)]
