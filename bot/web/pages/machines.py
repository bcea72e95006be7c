"""Workers and remote hands."""

import time
from typing import Any

from aiohttp import web
from sqlalchemy import Connection, func, select

from bot.web.pages.render import Problem
from bot.web.pages.visit import Routes, Visit
from cowhand.store.schema import hands, sessions, workers

ALIVE_SECONDS = 60
MOST_WORKERS = 200


def _read(connection: Connection) -> dict[str, Any]:
    awake = select(sessions.c.status, func.count()).where(sessions.c.wake_at.is_not(None)).group_by(sessions.c.status)
    return {
        "workers": connection.execute(select(workers).order_by(workers.c.seen_at.desc()).limit(MOST_WORKERS)).all(),
        "hands": connection.execute(select(hands).order_by(hands.c.name)).all(),
        "counts": {row[0]: row[1] for row in connection.execute(awake)},
    }


async def show_machines(visit: Visit) -> web.Response:
    if visit.viewer.login:
        raise Problem(403, "Workers and hands are for the operator alone.")
    return visit.page("machines", **await visit.site.log.database.read(_read), alive_since=time.time() - ALIVE_SECONDS)


ROUTES: Routes = [("GET", "/workers", show_machines)]
