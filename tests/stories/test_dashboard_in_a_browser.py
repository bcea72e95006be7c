"""A maintainer follows a status comment's link on a phone, and steers the session from there."""

import io
import re

import pytest
from PIL import Image
from playwright.async_api import expect
from sqlalchemy import update

from cowhand import events as e
from cowhand.images import prepare_image
from cowhand.store.memory import read_notes
from cowhand.store.schema import sessions
from cowhand.testing.model import bash, say
from tests.browser import inspect, open_page
from tests.stories.test_inbox import WAITS
from tests.visitors import allow_sign_in, copy_of
from tests.world import FIX, OPEN


@pytest.mark.timeout(600)
async def test_watch_send_stop_and_approve(start):
    world = await allow_sign_in(start, hold="always")
    await world.restart(public_url=world.cowhand.urls[0])
    issue = await world.work(
        say("What should it be?"),
        say("Thinking it **over**.") + bash("echo quick; exit 3") + bash(r"printf '\e[31mhalf\e[0m way'; sleep 600"),
        bash("echo '<b>bold</b>'") + FIX,
        OPEN,
        say("It is held."),
        OPEN,
        say("It answers 42 now."),
    )
    link = (await world.status(issue)).partition("[Log](")[2].partition(")")[0]

    async with open_page(viewport={"width": 390, "height": 800}) as page:
        timeline, message = page.locator("#timeline"), page.get_by_label("Message")
        await page.goto(link)
        await page.get_by_role("link", name="Sign in with GitHub").click()
        await page.get_by_role("button", name="maintainer").click()
        await expect(timeline).to_contain_text("What should it be?")
        await expect(page.locator("#connection")).to_have_text("Live")
        loads = []
        page.on("load", loads.append)

        await message.fill("  ")
        await page.get_by_role("button", name="Send").click()
        await expect(page.get_by_role("alert")).to_contain_text("A message has from 1")
        await message.fill("Take your time")
        await message.press("Control+Enter")
        sleeping = timeline.locator("details", has_text="sleep 600")
        await sleeping.locator("summary").press("Enter")
        await expect(message).to_have_value("")
        await expect(timeline.locator("strong", has_text="over")).to_be_visible()
        await expect(timeline.locator("summary", has_text="quick")).to_contain_text("failed: exit code 3")
        await expect(page.locator("#output .bad")).to_have_text("half")
        await expect(page.locator("#doing")).to_contain_text(re.compile(r"Running bash .*sleep 600\s*\d+ (s|min)"))
        await inspect(page, "running")
        await world.log.database.write(lambda c: c.execute(update(sessions).values(draft="Half a <i>sent")))
        await expect(page.locator("#draft")).to_contain_text("Half a <i>sent")

        await page.get_by_role("button", name="Stop").dblclick()
        await expect(timeline).to_contain_text("Stopped: maintainer asked")
        await expect(sleeping).to_contain_text("no result")
        await expect(sleeping.locator("pre")).to_be_visible()  # drawn anew, and still open
        await expect(page.locator("#draft")).to_be_empty()

        await message.fill("Make it 42")
        await world.restart()

        async def lose_the_answer(route):
            await route.fetch()
            await route.abort()

        await page.route("**/send", lose_the_answer, times=1)
        await page.get_by_role("button", name="Send").click()
        await expect(page.get_by_role("alert")).to_contain_text("did not answer")
        await expect(message).to_have_value("Make it 42")
        await page.get_by_role("button", name="Send").click()
        await expect(page.locator("#decision .added")).to_have_text("+    return 42")
        await expect(page.get_by_role("button", name="Approve")).to_be_visible()
        assert await world.branches() == ["main"]
        await page.get_by_role("button", name="Approve").press("Enter")
        await expect(timeline).to_contain_text("Pull request #2: ready")
        await expect(page.locator("#facts")).to_contain_text("#2 Answer 42")
        await expect(page.locator("#facts")).to_contain_text("Sandbox start")

        await expect(timeline.locator(".person")).to_have_count(4)
        await expect(timeline.locator("b")).to_have_count(0)
        assert loads == []
        await world.quiet()
        reloaded = await page.context.browser.new_page(storage_state=await page.context.storage_state())
        await reloaded.goto(page.url)
        await expect(timeline).to_have_text(await reloaded.locator("#timeline").text_content())
        await reloaded.close()
        assert await page.locator("html").evaluate("it => it.scrollWidth") <= 390
        await page.get_by_role("link", name="Diff", exact=True).click()
        await expect(page.locator(".removed")).to_have_text("-    return 41")
        await inspect(page, "diff")
        await answer_the_inbox(page, world, await world.session(issue))

    assert {each.author for each in await world.events(issue, e.UserMessage)} == {"maintainer"}
    assert world.model.refusals == []


async def answer_the_inbox(page, world, session):
    """With the same browser, since starting one is slow."""
    other = await world.add_repository("acme/zebra")
    zebra = session.state.repository.model_copy(update={"name": "acme/zebra", "id": other.id})
    Image.new("RGB", (300, 200), "teal").save(picture := io.BytesIO(), "png")
    shown = [
        e.Checklist(steps=["Read the code", "Mend it", "Test it"], done=1),
        e.Screenshot(path="after.png", image=prepare_image(picture.getvalue())),
        e.Proved(commit="c" * 40, passed=3, total=3, proven=e.Names(first=["test_[a](b)"], count=1)),
    ]
    await copy_of(world, session, "shown", [zebra], events=shown)
    for kind, events in WAITS.items():
        await copy_of(world, session, kind, events=events, title=f"A {kind}")

    await page.get_by_role("link", name="Inbox").click()
    await inspect(page, "inbox")
    cap = page.locator("article", has_text="A cap")
    await page.get_by_label("Answer").fill("Not sent yet")
    await cap.get_by_label("New budget").fill("50")
    await cap.get_by_role("button", name="Go on").dblclick(delay=200)
    await expect(cap.get_by_role("status")).to_have_text("Done.")
    await expect(page.locator("#counts")).not_to_contain_text("Cap")
    await expect(page.get_by_label("Answer")).to_have_value("Not sent yet")
    assert [each.budget for each in await world.log.get_events("cap", types=[e.UserMessage])] == [None, 50]

    await page.goto(f"{world.cowhand.urls[0]}/sessions/shown")
    await expect(page.locator("[aria-current=step]")).to_have_text("Mend it")
    await expect(page.locator("#facts code")).to_contain_text(["test_[a](b)"])
    await expect(page.get_by_alt_text("after.png")).to_have_js_property("naturalWidth", 300)
    await inspect(page, "proof")
    for name in ("Sessions", "Results", "Spend", "Repositories", "Memory"):
        await page.get_by_role("link", name=name, exact=True).click()
        await expect(page.get_by_role("heading", level=1)).to_have_text(name)
        await inspect(page, name.lower())

    await page.get_by_label("Repository").select_option(label="acme/zebra")
    await expect(page.locator("main")).to_contain_text("Sessions in acme/zebra")
    await page.get_by_text("Add a note").click()
    await page.get_by_label("Name").fill("a.md")
    await page.get_by_label("Text").fill("Stripes")
    await page.get_by_role("button", name="Save to acme/zebra").click()
    await expect(page.locator("summary").first).to_contain_text("Stripes")
    assert "a.md" in await world.log.database.read(lambda c: read_notes(c, zebra.key))
