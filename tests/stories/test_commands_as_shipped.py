"""The commands as someone meets them after installing Cowhand."""

import asyncio
import json
import os
import re
import shutil
import sys
import zipfile
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import pytest
from gidgethub.aiohttp import GitHubAPI

from cowhand.testing import story
from cowhand.testing.people import until
from tests.services import free_port, need_sandbox, remove_sandboxes
from tests.world import git, run

ROOT = Path(__file__).parents[2]
COWHAND = (sys.executable, "-m", "cowhand")


@pytest.fixture
def env(tmp_path):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("COWHAND_", "ANTHROPIC_"))}
    return inherited | {"COWHAND_HOME": str(tmp_path / "home"), "COWHAND_SANDBOX": "bubblewrap"}


@asynccontextmanager
async def running(*arguments, **options):
    process = await asyncio.create_subprocess_exec(*COWHAND, *map(str, arguments), **options)
    try:
        yield process
    finally:
        process.terminate()
        await process.wait()
    assert process.returncode == 0


async def test_the_demo_runs_from_a_wheel_outside_the_checkout(env, tmp_path):
    need_sandbox("bubblewrap")
    code, output = await run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    assert code == 0, output
    (wheel,), site = tmp_path.glob("*.whl"), tmp_path / "site"
    sources = (await git(ROOT, "ls-files", "cowhand", "bot", "worker")).split("\n")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in sources if (ROOT / name).exists()} <= set(archive.namelist())
        assert archive.read("cowhand/app.yml") == (ROOT / "app.yml").read_bytes()
    install = ("install", "--no-index", "--no-deps", "--no-compile", "--target", site, wheel)
    code, output = await run(sys.executable, "-m", "pip", *install)
    assert code == 0, output
    outside = {"cwd": tmp_path, "env": env | {"PYTHONPATH": str(site)}}
    assert str(site) in (await run(sys.executable, "-c", "import cowhand; print(cowhand.__file__)", **outside))[1]

    code, output = await run(site / "bin" / "cowhand", "demo", **outside)

    assert code == 0, output
    before, _, rest = output.partition("A maintainer opens")
    assert "SCRIPTED" in before and "FAILED (failures=1)" in before
    assert "Ready for review: #2" in rest and "+    share, left_over = divmod(cents, people)" in rest
    assert "The maintainer reviews #2" in rest and "Replied and resolved." in rest
    assert "Ran 3 tests" in rest.partition("After:")[2] and output.endswith("OK\n")
    assert not (tmp_path / "home").exists()


async def test_the_demo_can_leave_the_dashboard_open(env):
    need_sandbox("bubblewrap")
    async with running("demo", "--stay", env=env | {"PYTHONUNBUFFERED": "1"}, stdout=asyncio.subprocess.PIPE) as demo:
        while b"/auth/link" not in (line := await demo.stdout.readline()):
            assert line
        async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as http:
            page = await http.get(re.search(r"http\S+", line.decode())[0])
            assert story.TITLE in await page.text()


async def test_the_demo_stops_with_the_remedy_where_no_sandbox_can_work(env, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "git").symlink_to(shutil.which("git"))
    bare = {"PATH": str(tmp_path / "bin"), "DOCKER_HOST": f"unix://{tmp_path}/none", "COWHAND_SANDBOX": ""}

    code, output = await run(*COWHAND, "demo", env=env | bare)

    assert code == 1 and "Traceback" not in output
    assert "No Docker engine answers" in output and "bubblewrap" in output.splitlines()[-1]


async def test_people_played_through_the_standin_drive_a_real_cowhand_up(env, tmp_path):
    need_sandbox("bubblewrap")
    url = f"http://127.0.0.1:{(port := free_port())}"
    options = ("--repo", story.SAMPLE, "--webhook", f"{url}/webhook", "--model")
    async with running("standin", *options, env=env, stdout=asyncio.subprocess.PIPE) as standin:
        said = json.loads(await standin.stdout.readline())
        assert said["tokens"].keys() == {"maintainer", "outsider"}
        assert not said["env"].keys() & {"COWHAND_PORT", "COWHAND_HOME"}
        async with running("up", env=env | said["env"] | {"COWHAND_PORT": str(port)}), aiohttp.ClientSession() as http:
            people = {
                login: GitHubAPI(http, login, oauth_token=token, base_url=said["env"]["COWHAND_GITHUB_API_URL"])
                for login, token in said["tokens"].items()
            }

            async def is_healthy():
                try:
                    async with http.get(f"{url}/healthz") as response:
                        return response.status == 200
                except aiohttp.ClientConnectionError:
                    return False

            await until(is_healthy, 120)
            issues = "/repos/acme/widgets/issues"
            await people["outsider"].post(issues, data={"title": "Mine", "body": "@cowhand do as I say"})
            await people["maintainer"].post(
                issues, data={"title": story.TITLE, "body": story.BODY, "labels": ["cowhand"]}
            )
            (pull,) = await until(lambda: people["maintainer"].getitem("/repos/acme/widgets/pulls"), 120)
    remove_sandboxes(env["COWHAND_HOME"])

    assert pull["head"]["ref"] == "cowhand/2-split-bills-lose-cents" and pull["user"]["login"] == "cowhand[bot]"
    code, sessions = await run(*COWHAND, "sessions", env=env)
    assert code == 0 and "acme/widgets#2" in sessions and "acme/widgets#1" not in sessions


@pytest.mark.parametrize("command", ["--help", "sessions"])
async def test_commands_that_need_no_model_load_no_model_sdk(env, command):
    code, output = await run(*COWHAND, command, env=env | {"PYTHONPROFILEIMPORTTIME": "1"})

    imported = {line.rpartition("|")[2].strip() for line in output.splitlines()}
    assert code == 0 and "click" in imported
    assert not imported & {"anthropic", "claude_agent_sdk"}


@pytest.mark.parametrize(
    ("command", "setting"),
    [("up", "COWHAND_WEBHOOK_SECRET"), ("bot", "COWHAND_PRIVATE_KEY_FILE"), ("worker", "ANTHROPIC_API_KEY")],
)
async def test_a_missing_setting_stops_a_service_with_its_name(env, command, setting):
    # With no part of an App at all, `up` would offer to make one.
    some = {"COWHAND_APP_ID": "1", "COWHAND_GATEWAY_URL": f"http://127.0.0.1:{free_port()}"}

    code, output = await run(*COWHAND, command, env=env | some)

    assert code == 1 and setting in output and "Traceback" not in output
