"""The commands as someone meets them after installing Cowhand."""

import asyncio
import json
import os
import re
import shutil
import sys
import sysconfig
import venv
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import pytest
from gidgethub.aiohttp import GitHubAPI

from cowhand.testing import story
from cowhand.testing.people import until
from tests.services import free_port, need_sandbox, remove_sandboxes
from tests.world import git, run, write_files

ROOT = Path(__file__).parents[2]
COWHAND = (sys.executable, "-m", "cowhand")
OPERATORS_GIT_FILES = {
    ".gitconfig": "[core]\nautocrlf = true\n[commit]\ngpgSign = true\n[init]\ndefaultBranch = trunk\n",
    ".config/git/ignore": "*.py\n.github/\n.gitignore\n",
}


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


async def clone_of_the_checkout(place):
    """With the changes that are not committed yet. Returns the files that are to be shipped."""
    listed = (await git(ROOT, "ls-files", "--cached", "--others", "--exclude-standard")).split("\n")
    names = [name for name in listed if (ROOT / name).is_file()]
    for name in names:
        (place / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, place / name, follow_symlinks=False)
    await git(place, "init")
    await git(place, "add", "--force", ".")
    await git(place, "commit", "--message", "Release")
    return [name for name in names if name.startswith(("cowhand/", "bot/", "worker/"))]


def environment_without_cowhand(place):
    """It borrows every other package from the one that runs the tests, so pip needs no index. Returns its site."""
    venv.create(place, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": place}))
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if "cowhand" not in package.name and package.name not in ("bot", "worker"):
            (site / package.name).symlink_to(package)
    return site


@pytest.mark.parametrize("source", ["wheel", "git URL"])
async def test_the_demo_runs_after_a_plain_pip_install(env, tmp_path, source):
    need_sandbox("bubblewrap")
    clone, programs, operator = tmp_path / "clone", tmp_path / "venv" / "bin", tmp_path / "operator"
    shipped = await clone_of_the_checkout(clone)
    site = environment_without_cowhand(programs.parent)

    async def pip(*arguments):
        offline = ("--isolated", "--no-index", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check")
        code, output = await run(programs / "python", "-m", "pip", *arguments, *offline, cwd=tmp_path, env=env)
        assert code == 0, output

    if source == "wheel":
        await pip("wheel", "--no-deps", clone)
        await pip("install", *tmp_path.glob("*.whl"))
    else:
        await pip("install", f"git+{clone.as_uri()}")
    assert [name for name in shipped if not (site / name).is_file()] == []
    assert (site / "cowhand/app.yml").read_bytes() == (ROOT / "app.yml").read_bytes()
    assert list(site.glob("cowhand/testing/sample/__pycache__/*.pyc"))
    write_files(operator, OPERATORS_GIT_FILES)

    code, output = await run(programs / "cowhand", "demo", cwd=tmp_path, env=env | {"HOME": str(operator)})

    assert code == 0, output
    assert ".pyc" not in output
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
