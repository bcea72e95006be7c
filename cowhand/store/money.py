"""Prices, what has been spent, and the caps on it. Days and months are UTC."""

import math
import re
import time
from collections.abc import Mapping
from functools import cache
from typing import Any

from sqlalchemy import Connection, Executable, Select, Table, bindparam, func, select, update

from cowhand.config.settings import Price, Settings
from cowhand.errors import Failure
from cowhand.store import facts, schema
from cowhand.store.database import time_of, upsert_for
from cowhand.store.log import Session, read_session
from cowhand.store.schema import charges, sessions, spend

PRICES = {
    "claude-opus-5-6": Price(input=4, output=20, cache_read=0.2),
    "claude-opus-5-5": Price(input=4, output=20, cache_read=0.2),
    "claude-sonnet-5-6": Price(input=2, output=10, cache_read=0.1),
    "claude-fable-5-2": Price(input=8, output=40, cache_read=0.2),
    "claude-haiku-5-5": Price(input=0.1, output=0.5, cache_read=0.01, long_prompt_tokens=100_000, long_prompt_factor=5),
}
CACHE_WRITE_FACTOR = 1.25
REGIONAL_FACTOR = 1.1  # for inference that is kept in one region
PROMPT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
EVER = "ever"
PERIODS = {"daily": ("%Y-%m-%d", "tomorrow"), "monthly": ("%Y-%m", "next month")}  # its start, and the next one
PAUSED_REASON = "The operator has paused all spending."


class CapReached(Exception):
    """The text says which cap, and how to go on."""


class Paused(Exception):
    pass


def price_of(model: str, settings: Settings) -> Price:
    prices = PRICES | settings.prices
    without_platform = re.sub(r"^([\w-]+\.)*anthropic\.|@.*$", "", model)
    if price := prices.get(model) or prices.get(without_platform):
        return price
    raise Failure(
        "model",
        f"The model {model} has no price, so no cap could hold.",
        f"Choose one of {', '.join(prices)}, or have the operator add it to `COWHAND_PRICES`.",
    )


def cost_of(usage: Mapping[str, int], price: Price) -> float:
    fresh, written, read = (usage.get(kind, 0) for kind in PROMPT_TOKENS)
    dollars = (fresh + written * CACHE_WRITE_FACTOR) * price.input + read * price.cache_read
    dollars += usage.get("output_tokens", 0) * price.output
    is_long = price.long_prompt_tokens is not None and fresh + written + read > price.long_prompt_tokens
    return dollars * (price.long_prompt_factor if is_long else 1) / 1e6


def _scopes(session: Session) -> dict[str, str]:
    repository = session.state.repository
    return {
        "installation": f"installation {repository.installation}",
        "repository": f"repository {repository.key}",
        "person": f"person {repository.installation}/{session.state.requester.lower()}",
    }


@cache
def _add_to(table: Table, dialect: str) -> Executable:
    insert = upsert_for(dialect, table)
    total = {"dollars": table.c.dollars + insert.excluded.dollars}
    return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=total)


def charge(connection: Connection, session: Session, dollars: float) -> None:
    today = time.strftime("%Y-%m-%d", time.gmtime(time_of(connection)))
    rows: list[dict[str, Any]] = [{"scope": scope, "day": today} for scope in _scopes(session).values()]
    rows += [{"scope": f"session {each}", "day": EVER} for each in session.lineage]
    connection.execute(_add_to(spend, connection.dialect.name), [row | {"dollars": dollars} for row in rows])
    use = {"day": today, "session_id": session.id, "person": session.state.requester, "dollars": dollars}
    connection.execute(_add_to(charges, connection.dialect.name), use)


def _spent(scope: str, since: str) -> Select[Any]:
    total = select(func.coalesce(func.sum(spend.c.dollars), 0))
    return total.where(spend.c.scope == bindparam(scope), spend.c.day >= bindparam(since))


_SPENT = _spent("scope", "since")


def spent_by(connection: Connection, session_id: str) -> float:
    """By a session and its children."""
    return float(connection.scalar(_SPENT, {"scope": f"session {session_id}", "since": EVER}) or 0)


@cache
def _totals(count: int) -> Executable:
    """Whether spending is paused, and that many sums, in one statement: it runs before every request."""
    paused = select(schema.facts.c.value).where(schema.facts.c.name == facts.PAUSED)
    sums = [_spent(f"scope{index}", f"since{index}") for index in range(count)]
    return select(*(each.scalar_subquery() for each in (paused, *sums)))


def check_caps(connection: Connection, session: Session, settings: Settings) -> None:
    caps = [
        (name, period, cap, scope, time.strftime(PERIODS[period][0], time.gmtime(time_of(connection))))
        for name, scope in _scopes(session).items()
        for period in PERIODS
        if (cap := getattr(settings, f"{name}_{period}_cap"))
    ]
    values = {"scope0": f"session {session.id}", "since0": EVER}
    for index, (*_, scope, since) in enumerate(caps, 1):
        values |= {f"scope{index}": scope, f"since{index}": since}
    paused, spent, *totals = connection.execute(_totals(len(caps) + 1), values).one()
    if paused:
        raise Paused
    if spent >= (budget := min(session.state.budget, settings.max_budget)):
        more = min(math.floor(spent) + math.ceil(budget), settings.max_budget)
        way = f"comment `/cowhand budget {more:g}`" if more > spent else "have the operator raise `COWHAND_MAX_BUDGET`"
        raise CapReached(f"This session has spent its ${budget:g}. To go on, {way}.")
    for ancestor in session.state.origin.ancestors:
        if spent_by(connection, ancestor) >= read_session(connection, ancestor).state.budget:
            raise CapReached("The session that delegated this task has spent its budget.")
    for (name, period, cap, *_), total in zip(caps, totals, strict=True):
        if total >= cap:
            raise CapReached(
                f"This {name} has reached its {period} cap of ${cap:g}. Comment `/cowhand retry` {PERIODS[period][1]} "
                f"(UTC), or once the operator has raised `COWHAND_{name.upper()}_{period.upper()}_CAP`."
            )


def is_within_caps(connection: Connection, session: Session, settings: Settings) -> bool:
    try:
        check_caps(connection, session, settings)
    except (Paused, CapReached):
        return False
    return True


def resume_spending(connection: Connection) -> None:
    facts.put(connection, facts.PAUSED, None)
    connection.execute(
        update(sessions).where(sessions.c.wake_at > time_of(connection)).values(wake_at=time_of(connection))
    )
