"""Spend over time, by repository and by person."""

import math
from collections import defaultdict
from datetime import UTC, datetime, timedelta

from aiohttp import web
from sqlalchemy import func, select

from bot.web.pages.render import Problem
from bot.web.pages.visit import Routes, Visit
from cowhand.store.schema import charges, sessions

SPANS = (7, 30, 90)


def round_ceiling(amount: float) -> float:
    """The top of the chart: a round number whose half is whole cents."""
    power = 10.0 ** math.floor(math.log10(max(amount, 0.1)))
    return next(step * power for step in (1, 2, 3, 4, 6, 8, 10) if step * power >= amount)


async def show_spend(visit: Visit) -> web.Response:
    if (span := visit.number("days") or 30) not in SPANS:
        raise Problem(400, f"days must be one of {', '.join(map(str, SPANS))}.")
    today, repositories = datetime.now(UTC).date(), await visit.repositories()
    days = {str(today - timedelta(back)): 0.0 for back in reversed(range(span))}
    groups = charges.c.day, sessions.c.name, charges.c.person
    query = (
        select(*groups, func.sum(charges.c.dollars))
        .outerjoin_from(charges, sessions, charges.c.session_id == sessions.c.id)
        .where(charges.c.day.between(min(days), max(days)), visit.within(sessions.c.repository, repositories))
        .group_by(*groups)
    )
    shares: dict[str, dict[str, float]] = {"Repository": defaultdict(float), "Person": defaultdict(float)}
    for day, name, person, dollars in await visit.site.log.database.read(lambda c: c.execute(query).all()):
        days[day] += dollars
        shares["Repository"][name or "deleted sessions"] += dollars
        shares["Person"][person] += dollars
    return visit.page("spend", days=days, top=round_ceiling(max(days.values())), shares=shares, spans=SPANS)


ROUTES: Routes = [("GET", "/spend", show_spend)]
