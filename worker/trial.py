"""Tries a configuration in a real sandbox, with no model."""

from collections.abc import Callable

import anthropic

from cowhand import events as e
from cowhand.config.settings import Settings
from cowhand.errors import Failure
from cowhand.store import leases
from cowhand.store.log import Log
from worker.app import choose_provider
from worker.gateway import Gateway
from worker.models.model import Model
from worker.proof.verify import run_checks
from worker.runtime import Runtime
from worker.sandbox.fleet import Fleet
from worker.session import LeasedSession
from worker.workspace.boot import boot, start_services
from worker.workspace.recipe import recipe_for

LEASE_SECONDS = 86400


async def try_config(
    settings: Settings, log: Log, gateway_url: str, session_id: str, say: Callable[[str], None]
) -> bool:
    fleet, gateway = (
        Fleet(await choose_provider(settings, log.database), log.database, settings),
        Gateway([gateway_url]),
    )
    await log.emit_event(session_id, e.SystemMessage(text="check"))
    lease = await log.database.write(lambda c: leases.claim(c, session_id, session_id, LEASE_SECONDS, 1))
    assert lease
    async with gateway.http, anthropic.AsyncAnthropic(api_key="unused") as client:
        runtime = Runtime(settings, log, Model(client), gateway, fleet)
        try:
            return await _try(LeasedSession(runtime, lease, await log.get_session(session_id)), say)
        except Failure as failure:
            say(str(failure))
            return False
        finally:
            await fleet.clear()


async def _try(session: LeasedSession, say: Callable[[str], None]) -> bool:
    fleet = session.runtime.fleet
    recipe = await recipe_for(session, fleet.has_images)
    say(f"sandbox: {recipe.image if fleet.has_images else 'bubblewrap, with the tools of this machine'}")
    for command in recipe.setup:
        say(f"setup: {command}")
    booted = await boot(session, fleet)
    try:
        has_started = await start_services(booted)
        checks, failures = await run_checks(booted.sandbox)
    finally:
        await booted.sandbox.link.close()
    blocked = [f"blocked: {host} is not in `network`" for host in session.state.blocked_hosts]
    for line in [*booted.notes, *(f"verify {each.outcome}: {each.name}" for each in checks), *failures, *blocked]:
        say(line)
    return has_started and not booted.setup_failed and not failures
