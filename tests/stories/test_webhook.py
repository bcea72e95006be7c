"""The door: what it refuses, and what it takes."""

import hashlib
import hmac
import json
import os
import re
import sys
import uuid
from urllib.parse import urlencode

from sqlalchemy import select

from bot.forge.github.webhooks import EVENTS
from bot.intake.webhook import LARGEST_BODY
from cowhand.store.schema import jobs
from cowhand.testing.model import say
from tests.deployments import as_environment
from tests.world import run

FORM = {"Content-Type": "application/x-www-form-urlencoded"}


async def deliver(world, event, body, headers=None, data=None):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    signature = hmac.new(world.github.app.webhook_secret.encode(), body, hashlib.sha256).hexdigest()
    headers = {
        "Content-Type": "application/json",
        "X-GitHub-Event": event,
        "X-GitHub-Delivery": str(uuid.uuid4()),
        "X-Hub-Signature-256": f"sha256={signature}",
    } | (headers or {})
    headers = {name: value for name, value in headers.items() if value is not None}
    async with world.github.session.post(world.github.webhook_urls[0], data=data or body, headers=headers) as answer:
        return answer.status, await answer.text()


async def deliveries(world):
    by_webhook = select(jobs).where(jobs.c.key.like("delivery/%"), jobs.c.key.not_like("delivery/poll/%"))
    return await world.log.database.read(lambda c: c.execute(by_webhook).all())


async def test_bad_input_changes_nothing_and_a_delivery_counts_once(world):
    world.script(say("Yes."))
    world.github.delivery_fault = lambda delivery: "drop"
    await world.restart(catch_up_seconds=3600)
    await world.quiet()
    issue = await world.maintainer.open_issue("Question", "@cowhand is it 41?")
    await world.quiet()
    payload = world.github.deliveries[-1].payload

    async def chunks():
        for _ in range(LARGEST_BODY // 2**20 + 1):
            yield b" " * 2**20

    for status, body, headers in [
        (401, payload, {"X-Hub-Signature-256": "sha256=" + "0" * 64}),
        (401, payload, {"X-Hub-Signature-256": "sha256=é"}),
        (401, payload, {"X-Hub-Signature-256": None}),
        (400, payload, {"X-GitHub-Event": None}),
        (400, payload, {"X-GitHub-Delivery": None}),
        (400, payload, {"Content-Type": "text/plain"}),
        (400, payload, {"Content-Type": "application/json; charset=nonsense"}),
        (400, b"other=1", FORM),
        *((400, broken, {}) for broken in (b'{"action": ', b"", b"[]", b"null", b"\xff\xfe", b"[" * 100_000)),
        (413, b"{}", {"Content-Length": str(LARGEST_BODY + 1), "Connection": "close"}),
        (202, payload, {"X-GitHub-Event": "star"}),
        (202, payload | {"action": "pinned"}, {}),
        (202, payload | {"action": ["opened"]}, {}),
    ]:
        assert (await deliver(world, "issues", body, headers))[0] == status, (body, headers)
    assert (await deliver(world, "issues", b"", data=chunks()))[0] == 413
    assert await deliver(world, "issues", payload | {"issue": None}) == (
        400,
        "The payload's issue is missing or wrong.",
    )
    assert await deliveries(world) == []

    form, same = urlencode({"payload": json.dumps(payload)}).encode(), {"X-GitHub-Delivery": "same"}
    assert await deliver(world, "issues", form, FORM | same) == (202, "stored")
    assert await deliver(world, "issues", payload, same) == (202, "duplicate")
    assert await deliver(world, "issues", payload) == (202, "stored")
    await world.rested(issue)
    assert len(world.model.requests) == 1
    assert len(await world.maintainer.bot_comments(issue)) == 1


async def test_with_no_secret_it_does_not_start(start):
    world = await start(deployment=None)
    env = os.environ | as_environment(world.options | {"webhook_secret": "", "port": 0})

    code, output = await run(sys.executable, "-m", "cowhand", "up", env=env)

    assert code != 0 and "COWHAND_WEBHOOK_SECRET" in output and "Traceback" not in output


async def test_recorded_payloads_are_taken_to_the_end_of_their_jobs(world, shared):
    await world.maintainer.open_issue("One")
    paths, stored, elsewhere = sorted((shared / "webhooks").glob("*/*.json")), set(), set()
    reviews = set()
    for path in paths:
        event, payload = path.parent.name, json.loads(path.read_bytes())
        installed = payload | {"installation": {"id": world.repo.installation_id}}
        ours = installed | {"repository": (payload.get("repository") or {}) | {"id": world.repo.id}}
        for each in (payload, installed, ours):
            guid = str(uuid.uuid4())
            status, outcome = await deliver(world, event, each, {"X-GitHub-Delivery": guid})
            assert status == 202, (path, outcome)
            stored |= {event} if outcome == "stored" else set()
            reviews |= {f"delivery/{guid}"} if event.startswith("pull_request_review") else set()
            elsewhere |= set() if each is ours else {f"delivery/{guid}"}
    await world.quiet()

    assert stored == EVENTS.keys() & {path.parent.name for path in paths}
    for row in await deliveries(world):
        # The stand-in has neither the recorded installations and repositories, nor the recorded reviews.
        is_missing = row.key in elsewhere or row.key in reviews
        assert row.result == "{}" or (is_missing and re.search("answered (404|422)", row.result)), row
    assert world.model.requests == []
