"""From an empty home to a pull request, in a browser; and the doctor."""

import asyncio
import os
import re
import stat
from unittest import mock

import aiohttp
import pytest
from playwright.async_api import expect

from cowhand.testing.github import GitHubStandIn
from cowhand.testing.model import ModelStandIn, bash, in_order
from cowhand.testing.people import until
from tests.browser import open_page
from tests.deployments import Process
from tests.services import free_port
from tests.world import FIX, MAIN_JOB, World, open_world


async def test_from_an_empty_home_through_setup_to_a_pull_request_watched_live(tmp_path):
    gate = asyncio.Event()

    async def script(request):
        if request.step == 1:
            await gate.wait()
        return in_order(bash("cat app.py"), *MAIN_JOB)(request)

    async with GitHubStandIn(tmp_path / "github", with_app=False) as github, ModelStandIn(script) as model:
        world = World(
            tmp_path, github, model, {"sandbox": "bubblewrap", "port": free_port(), "poll_seconds": 0.5}, github.clock
        )
        world.repo = await world.add_repository("acme/widgets")
        clean = {name: value for name, value in os.environ.items() if not name.startswith(("COWHAND_", "ANTHROPIC_"))}
        up = Process(world, "up", "up", sandbox_idle_seconds=1)
        with mock.patch.dict(os.environ, clean | {"ANTHROPIC_BASE_URL": model.url}, clear=True):
            starting = asyncio.create_task(up.start())
            try:
                link = await until(lambda: up.output.exists() and re.search(r"http\S+token=\S+", up.output.read_text()))
                async with open_page() as page:
                    await set_up(page, link[0], github, model)
                    await starting
                    await watch(page, world, gate)
                await until(lambda: not list(tmp_path.glob("home/sandboxes/*/sandboxes/*")))
            finally:
                starting.cancel()
                await up.stop()

    assert github.webhook_url is None and github.deliveries == []
    for name in ("app.env", "app.pem", "model.env"):
        assert stat.S_IMODE((tmp_path / "home" / name).stat().st_mode) == 0o600
    assert model.api_key not in up.output.read_text()


async def set_up(page, link, github, model):
    await page.goto(link)
    await expect(page.locator("main")).to_contain_text("Set ANTHROPIC_API_KEY")
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as stranger:
        assert (await stranger.get(link)).status == 403
        assert (await stranger.post(link.partition("?")[0] + "/register")).status == 403
    for key, answer in (("sk-wrong", "The key was refused"), (f" {model.api_key} ", "runs in your CI")):
        await page.get_by_label("Anthropic API key").fill(key)
        await page.get_by_role("button", name="Try again").click()
        await expect(page.locator("main")).to_contain_text(answer)
    await shoot(page, "start")
    await page.get_by_label("Organisation").fill("@acme")
    await page.get_by_label("name").fill("cowhand")
    await page.get_by_label("address").fill(f"{github.url}/")
    for button in ("Continue", "Go to GitHub", "Create GitHub App for acme"):
        await page.get_by_role("button", name=button).click()
    await shoot(page, "install")
    await page.get_by_role("link", name="Choose repositories").click()
    await page.get_by_role("button", name="Install").click()
    await expect(page.locator("main")).to_contain_text("@cowhand add a test")
    await shoot(page, "done")


async def shoot(page, name):
    if directory := os.environ.get("SCREENSHOTS"):
        for width in (390, 1100):
            await page.set_viewport_size({"width": width, "height": 800})
            await page.screenshot(path=f"{directory}/setup-{name}-{width}.png", full_page=True)


async def watch(page, world, gate):
    maintainer = world.person("maintainer")
    issue = await maintainer.open_issue("The answer is wrong", labels=["cowhand"])
    await world.status(issue, "Working")
    await page.get_by_role("link", name="Open the dashboard").click()
    await page.get_by_role("link", name="Sign in with GitHub").click()
    await page.get_by_role("button", name="maintainer").click()
    await page.get_by_role("link", name="The answer is wrong").click()
    await expect(page.locator("#timeline")).to_contain_text("cat app.py")
    gate.set()
    await expect(page.locator("#timeline")).to_contain_text("It answers 42 now.")
    (pull,) = await maintainer.get("pulls")
    assert "42" in await world.file(pull["head"]["ref"], "app.py")


@pytest.fixture
async def stopped(tmp_path):
    async with open_world(tmp_path, deployment=None) as world:
        yield world


async def test_the_doctor_names_each_fault_with_its_remedy(stopped):
    world = stopped
    code, output = await world.cli("doctor")
    assert code == 0 and "FAIL" not in output, output
    assert "read acme/widgets" in output and "bubblewrap ran a command" in output

    del world.repo.installation.permissions["workflows"]
    world.model.api_key = "another"
    closed = f"127.0.0.1:{free_port()}"
    world.options |= {"redis_url": f"redis://{closed}", "public_url": f"http://{closed}"}
    code, output = await world.cli("doctor")

    failures = [line for line in output.splitlines() if line.startswith("FAIL")]
    remedies = ["ANTHROPIC_API_KEY", "COWHAND_REDIS_URL", "has not accepted workflows: write", f"{closed}/webhook"]
    assert code == 1 and len(failures) == len(remedies), output
    assert all(remedy in line for remedy, line in zip(remedies, failures, strict=True))


async def test_the_live_check_reaches_a_pull_request_and_cleans_up_and_touches_nothing_else(stopped):
    world = stopped
    world.script(FIX, *MAIN_JOB[1:])
    waiting = await world.maintainer.open_issue("Somebody's real request", labels=["cowhand"])

    code, output = await world.cli("doctor", "--live", "acme/widgets")

    steps = [line[5:19].strip() for line in output.splitlines()[-7:]]
    assert code == 0, output
    assert steps == ["issue", "model", "sandbox", "push", "pull request", "status comment", "clean-up"]
    assert [each["number"] for each in await world.maintainer.get("issues")] == [waiting]
    assert await world.maintainer.bot_comments(waiting) == []
    assert await world.branches() == ["main"]
