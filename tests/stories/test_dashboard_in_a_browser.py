"""A maintainer follows a status comment's link on a phone, and steers the session from there."""

from playwright.async_api import expect
from sqlalchemy import update

from cowhand import events as e
from cowhand.store.schema import sessions
from cowhand.testing.model import bash, say
from tests.browser import open_page
from tests.visitors import allow_sign_in
from tests.world import FIX, OPEN


async def test_watch_send_stop_and_approve(start):
    world = await allow_sign_in(start, hold="always")
    await world.restart(public_url=world.cowhand.urls[0])
    issue = await world.work(
        say("What should it be?"),
        say("Thinking it **over**.") + bash("sleep 600"),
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
        await world.log.database.write(lambda c: c.execute(update(sessions).values(draft="Half a <i>sent")))
        await expect(page.locator("#draft")).to_contain_text("Half a <i>sent")

        await page.get_by_role("button", name="Stop").click()
        await expect(timeline).to_contain_text("Stopped: maintainer asked")
        await expect(sleeping).to_contain_text("no result")
        await expect(sleeping.locator("pre")).to_be_visible()  # drawn anew, and still open
        await expect(page.locator("#draft")).to_be_empty()

        await message.fill("Make it 42")
        await world.restart()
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
        assert await page.locator("html").evaluate("it => it.scrollWidth") <= 390
        await page.get_by_role("link", name="Diff", exact=True).click()
        await expect(page.locator(".removed")).to_have_text("-    return 41")

    assert {each.author for each in await world.events(issue, e.UserMessage)} == {"maintainer"}
    assert world.model.refusals == []
