"""GitHub never retries a delivery, so the bot asks for those that it missed."""

from bot.forge.protocol import Forge
from bot.intake.deliveries import Inbox
from bot.outbox.jobs import Attempt, Job
from cowhand.events import Json

LATENESS = 600  # a delivery can be listed well after the time that it bears


class CatchUp(Job, kind="catch-up"):
    lasting = True


async def catch_up(forge: Forge, inbox: Inbox, _: CatchUp, attempt: Attempt) -> Json:
    now = forge.now()
    handled: dict[str, float] = attempt.result.get("handled", {})
    async for delivered in forge.missed_deliveries(attempt.result.get("through", 0) - LATENESS, set(handled)):
        await inbox.accept(delivered.id, delivered.news)
        handled[delivered.id] = now
    return {"through": now, "handled": {each: at for each, at in handled.items() if at > now - 2 * LATENESS}}
