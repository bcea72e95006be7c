"""Public projects, as they were released."""

import json
import shutil

import pytest

from cowhand import events as e
from cowhand.testing.model import bash
from cowhand.testing.people import until
from tests.packages import cached, npm_release, open_index, unpack
from tests.services import missing
from tests.world import OPEN, commit, git, write_files


@pytest.fixture
async def index():
    async with open_index() as index:
        yield index


@pytest.fixture(scope="module")
def django(tmp_path_factory):
    """With a bug put in."""
    project = unpack("sources/django-*", tmp_path_factory.mktemp("django"))
    colours = project / "django/utils/termcolors.py"
    colours.write_text(colours.read_text().replace('RESET = "0"', 'RESET = "00"'))
    write_files(project, {".github/cowhand.yml": "setup: []\nproof: false"})
    return project


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", ["bubblewrap", "docker"])
async def test_the_main_job_on_django(start, django, sandbox):
    if not (django / ".git").exists():
        for command in ("init -q -b main", "add -A", "-c gc.auto=0 commit -qm Release", "repack -qad --window=0"):
            await git(django, "-c", "core.compression=0", *command.split())
    world = await start(files=django, sandbox=sandbox)
    test = bash("python3 -m unittest tests/utils_tests/test_termcolors.py")
    fix = commit("""sed -i 's/RESET = "00"/RESET = "0"/' django/utils/termcolors.py""")

    issue = await world.work(bash("git ls-files | wc -l"), test, fix, test, OPEN)

    count, before, _, after, _ = await world.results(issue)
    assert int(count.split()[0]) > 6000 and "FAILED" in before and after.strip().endswith("OK")
    assert "1 file, +1 −1" in await world.status(issue, "Ready for review: #2")


@pytest.mark.parametrize("sandbox", ["bubblewrap", pytest.param("docker", marks=pytest.mark.slow)])
async def test_a_python_project_needs_no_configuration(start, index, sandbox, tmp_path):
    world = await start(files=unpack("sources/wsproto-*", tmp_path / "source"), sandbox=sandbox, **index.options)

    first = await world.work(bash("pytest -q test/test_client.py test/test_server.py && git status --short"))
    downloads = len(index.requests)
    second = await world.work(bash("pytest -q test/test_client.py"))

    for issue, source in ((first, "image"), (second, "snapshot")):
        (result,), (started,) = await world.results(issue), await world.events(issue, e.SandboxStarted)
        assert " passed" in result and "exit code" not in result and "??" not in result
        assert (started.source, started.setup_failed) == (source, False)
    assert "/simple/h11/" in index.requests and len(index.requests) == downloads


async def test_a_node_project_is_set_up_once_for_each_lockfile(start, index, tmp_path):
    if not shutil.which("npm"):
        missing("npm")
    project = unpack("node/pump-*", tmp_path / "source")
    releases = {each["name"]: each for each in map(npm_release, cached("node/*"))}
    packages = {"": releases.pop("pump")} | {f"node_modules/{name}": each for name, each in releases.items()}
    lock = {"name": "pump", "lockfileVersion": 3, "packages": packages}
    write_files(project, {"package-lock.json": json.dumps(lock)})
    world = await start(files=project, waiting_sandboxes=1, **index.options)
    world.script(bash("ls ~/touched; touch ~/touched; git log -1 --format=%s main; npm test"))

    async def session():
        before, issue = len(index.requests), await world.work()
        (result,), (started,) = await world.results(issue), await world.events(issue, e.SandboxStarted)
        assert "test-node.js passes" in result and "No such file" in result and "exit code" not in result
        return started.source, len(index.requests) > before, result

    source, has_installed, result = await session()
    assert (source, has_installed) == ("image", True) and "Tools: nodejs" in result

    await world.push("main", {"NEWS": "Nothing."}, message="Later")
    source, has_installed, result = await session()
    assert source != "image" and not has_installed and "Later" in result

    if stack := getattr(world.cowhand, "stack", None):
        await until(lambda: stack.worker.runtime.fleet._waiting)
        assert (await session())[:2] == ("waiting", False)

    await world.push("main", {"package-lock.json": json.dumps(lock, indent=2)})
    assert (await session())[:2] == ("image", True)
