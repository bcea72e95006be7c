"""The list of sessions."""

import math

from aiohttp import web
from sqlalchemy import select, tuple_

from bot.web.pages.render import Problem
from bot.web.pages.visit import Routes, Visit
from cowhand.store.log import Session
from cowhand.store.schema import sessions

s = sessions.c
PAGE = 50
CHOICES = {
    "status": ["running", "queued", "rescheduling", "idle"],
    "outcome": ["working", "open", "merged", "closed", "pushed", "reviewed", "answered", "unfinished"],
}


def _cursor(text: str) -> tuple[float, str]:
    at, _, session_id = text.partition("_")
    try:
        if math.isfinite(float(at)) and session_id.isalnum():
            return float(at), session_id
    except ValueError:
        pass
    raise Problem(400, "That is not a place in the list.")


async def list_sessions(visit: Visit) -> web.Response:
    asked, repositories = visit.request.query, await visit.repositories()
    chosen = {name: asked.get(name, "") for name in ("repository", *CHOICES)}
    newest_first = s.created_at.desc(), s.id.desc()
    ids = select(s.id).where(visit.within(s.repository, repositories)).order_by(*newest_first).limit(PAGE + 1)
    for name, value in chosen.items():
        if value and value not in CHOICES.get(name, repositories):
            raise Problem(400, f"There is no such {name}.")
        ids = ids.where(s[name] == value) if value else ids
    if before := asked.get("before"):
        ids = ids.where(tuple_(s.created_at, s.id) < _cursor(before))
    query = select(sessions).where(s.id.in_(ids.correlate(None))).order_by(*newest_first)
    found = await visit.site.log.database.read(lambda c: list(map(Session.from_row, c.execute(query))))
    last = found[PAGE - 1] if found[PAGE:] else None
    older = last and visit.request.rel_url.update_query(before=f"{last.created_at!r}_{last.id}")
    shown = [each for each in found[:PAGE] if await visit.may_open(each)]
    return visit.page(
        "sessions", sessions=shown, older=older, repositories=repositories, choices=CHOICES, chosen=chosen
    )


ROUTES: Routes = [("GET", "/", list_sessions), ("GET", "/sessions", list_sessions)]
