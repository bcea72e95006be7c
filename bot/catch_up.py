"""GitHub never retries a delivery, so the bot asks for those that it missed."""

import time
from collections.abc import AsyncIterator
from contextlib import suppress

from pydantic import ValidationError

from bot.github.client import Client
from bot.github.errors import Refused
from bot.github.payloads import timestamp
from bot.jobs import Attempt, Job
from bot.runtime import Bot
from bot.webhook import accept, is_wanted
from cowhand.events import Json

LATENESS = 600  # a delivery can be listed well after the time that it bears


async def _deliveries(api: Client) -> AsyncIterator[Json]:
    try:
        async for delivery in api.getiter("/app/hook/deliveries?per_page=100"):
            yield delivery
    except Refused as refusal:
        if refusal.status_code != 404:  # the App's webhook is off
            raise


class CatchUp(Job, kind="catch-up"):
    lasting = True

    async def run(self, bot: Bot, attempt: Attempt) -> Json:
        now, api = time.time(), bot.github.api
        horizon = attempt.result.get("through", 0) - LATENESS
        handled: dict[str, float] = attempt.result.get("handled", {})
        arrived, missed = set(handled), {}
        async for delivery in _deliveries(api):
            if timestamp(delivery["delivered_at"]) < horizon:
                break
            if 200 <= delivery["status_code"] < 300:
                arrived.add(delivery["guid"])
            elif is_wanted(delivery["event"], delivery["action"]):
                missed[delivery["guid"]] = delivery
        for guid, delivery in reversed(missed.items()):
            if guid not in arrived:
                with suppress(ValidationError, Refused):  # one that cannot be had must not hold up the rest
                    whole = await api.getitem(f"/app/hook/deliveries/{delivery['id']}")
                    await accept(bot, guid, delivery["event"], whole["request"]["payload"] or {})
                handled[guid] = now
        return {"through": now, "handled": {guid: at for guid, at in handled.items() if at > now - 2 * LATENESS}}
