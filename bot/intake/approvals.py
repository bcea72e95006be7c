"""An approval in a thread covers only what its sender could have read there."""

import asyncio
from contextlib import suppress

from bot.outbox.jobs import Later, last_result
from bot.reconcile.notices import notice_key
from cowhand.events import Moment
from cowhand.session.waits import to_approve
from cowhand.store.database import Database
from cowhand.store.log import Session

RECORDING_SECONDS = 5  # between a comment appearing and its job's result being stored


async def waits_seen_by(database: Database, session: Session, approval: Moment) -> frozenset[str]:
    if not (wait := to_approve(session.state)):
        return frozenset()
    key = notice_key(session.id, wait)
    with suppress(TimeoutError):
        async with asyncio.timeout(RECORDING_SECONDS):
            while True:
                result, is_pending = await database.read(lambda c: last_result(c, key))
                if "shown" in result:
                    return frozenset() if approval.is_before(Moment(**result["shown"])) else frozenset([wait.key])
                if not is_pending:
                    return frozenset()
                await asyncio.sleep(0.1)
    raise Later(RECORDING_SECONDS)  # the notice may be in the thread already, with the forge's reply lost
