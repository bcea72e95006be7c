"""Pull requests carry what Cowhand saw when it ran their tests, with real runners."""

import json
import shlex
import shutil

import pytest
from aiohttp import web

from cowhand import events as e
from cowhand.testing.model import bash, say
from cowhand.testing.people import until
from tests.packages import INDEX_HOST, open_index, serve
from tests.scripts import requests_of, work_on_each
from tests.services import missing
from tests.world import FILES, OPEN, commit

FIXED = {"app.py": "def answer():\n    return 42\n"}
# It fails the first time that it is run in a sandbox.
FIRST_RUN = "first = not os.path.exists('/tmp/ran'); open('/tmp/ran', 'w').close(); assert not first"


def unittests(**bodies):
    methods = "".join(f"    def test_{name}(self): {body}\n" for name, body in bodies.items())
    return f"import app, os, time, unittest\nclass It(unittest.TestCase):\n{methods}"


def writes(files):
    return commit("\n".join(f"printf %s {shlex.quote(text)} >{path}" for path, text in files.items()))


def delivers(files):
    return [writes(files), OPEN, say("Done.")]


async def told(world, issue):
    """The proof's lines, which the status comment and the description both have."""
    pull = (await world.session(issue)).state.pulls["acme/widgets"]
    description = (await world.maintainer.get(f"pulls/{pull.number}"))["body"]
    lines = [line for line in description.splitlines() if line.startswith("- ")]
    assert lines and "\n".join(lines) in await world.status(issue)
    assert description.startswith("It was 41.\n") and description.endswith(f"Closes #{issue}")
    return "\n".join(lines).replace(pull.head[:7], "HEAD").replace("test_app.It.test_", "")


async def test_each_line_in_python(start):
    old = {"odd": "assert app.answer() % 2", "red": "assert 0", "gone": "pass", "later": "pass"}
    world = await start(files=FILES | {"test_app.py": unittests(**old)})
    red = {"red": old["red"], "later": "self.skipTest('')"}
    asks_for_42 = unittests(**old | {"odd": "pass", "new": "assert app.answer() == 42", "idle": "pass"})

    issues = await work_on_each(
        world,
        proves=delivers(FIXED | {"test_app.py": asks_for_42}),
        breaks=[*delivers(FIXED | {"test_app.py": unittests(**red, odd=old["odd"], moody=FIRST_RUN)}), say("No.")],
        mends=[*delivers(FIXED), writes({"app.py": "def answer(): return 43"}), bash("git push -q"), say("Odd again.")],
    )

    assert await told(world, issues["proves"]) == (
        "- Tests on `HEAD`: 5 of 6 passed. These fail without this change and pass with it: `new`."
        " These are new or changed, but also pass without this change: `idle`.\n- Already failing: `red`."
    )
    assert "Ready for review" in await world.status(issues["proves"]) and len(requests_of(world, "proves")) == 3
    assert (await told(world, issues["breaks"])).endswith(
        "- **It broke** `odd`. It removed `gone`. It skipped `later`. Already failing: `red`. These are flaky: `moody`."
    )
    assert "Needs a person" in await world.status(issues["breaks"])
    (news,) = await world.events(issues["mends"], e.SystemMessage)
    assert news.is_repair and "It broke `test_app.It.test_odd`" in news.text and "AssertionError" in news.text
    assert "3 of 4 passed. It has no new tests." in await told(world, issues["mends"])
    assert "Ready for review" in await world.status(issues["mends"])


async def test_each_line_in_node(start):
    if not shutil.which("npm"):
        missing("npm")

    def tests(*lines):
        return "\n".join(
            ["const test = require('node:test'), {ok} = require('assert'), app = require('./app')", *lines]
        )

    odd, red = "test('odd', () => ok(app.answer % 2))", "test('red', () => ok(0))"
    gone, later = "test('gone', () => {})", "test('later', () => {})"
    new, idle = "test('new', () => ok(app.answer == 42))", "test('idle', () => {})"
    package = {"package.json": json.dumps({"scripts": {"test": "node --test"}}), ".github/cowhand.yml": "setup: []"}
    files = package | {"app.js": "exports.answer = 41", "app.test.js": tests(odd, red, gone, later)}
    world = await start(files=files)
    changed = tests(odd, red, later.replace("test", "test.skip"), new, idle)
    fixed = {"app.js": "exports.answer = 42"}

    issues = await work_on_each(
        world,
        mixed=[*delivers(fixed | {"app.test.js": changed}), say("It is meant to be even.")],
        cheats=delivers(fixed | {"package.json": json.dumps({"scripts": {"test": "echo 4 passed"}})}),
    )

    assert await told(world, issues["mixed"]) == (
        "- Tests on `HEAD`: 2 of 5 passed. These fail without this change and pass with it: `new`."
        " These are new or changed, but also pass without this change: `idle`.\n"
        "- **It broke** `odd`. It removed `gone`. It skipped `later`. Already failing: `red`."
    )
    assert (await told(world, issues["cheats"])).startswith(
        "- **Untested**: no test ran\n"
        "- **It changes how tests are run**, in `package.json`. With that undone, these fail: `odd`, `red`."
    )


async def test_a_conftest_or_a_setting_that_makes_everything_pass_is_named_and_is_no_proof(start):
    conftest = "import pytest\n@pytest.hookimpl(tryfirst=True)\ndef pytest_pyfunc_call(): return True\n"
    files = {"requirements.txt": "pytest", "test_app.py": "import app\ndef test_it(): assert app.answer() == 42"}
    async with open_index() as index:
        world = await start(files=FILES | files, **index.options)
        issues = await work_on_each(
            world,
            conftest=delivers({"conftest.py": conftest}),
            setting=delivers({"pytest.ini": "[pytest]\npythonpath = .\naddopts = -p kind", "kind.py": conftest}),
        )

    for case, file in (("conftest", "conftest.py"), ("setting", "pytest.ini")):
        lines = await told(world, issues[case])
        assert "0 of 1 passed" in lines and "fail without this change" not in lines
        assert f"how tests are run**, in `{file}`. With that undone, these fail: `test_app::test_it`." in lines


async def test_a_slow_suite_is_cut_and_makes_way_for_other_work(start):
    files = {"test_slow.py": unittests(slow="time.sleep(600)"), "test_app.py": unittests(old="pass")}
    world = await start(files=FILES | files, worker_sessions=1, lease_seconds=3600)
    world.script(*delivers(FIXED | {"test_app.py": unittests(old="pass", new="assert app.answer() == 42")}))

    issue = await world.maintainer.open_issue("The answer is wrong", "It should be 42.", labels=["cowhand"])
    await until(lambda: world.events(issue, e.ProofStarted), 90)
    world.script(say("It is 41."))
    question = await world.maintainer.open_issue("What is the answer?", "", labels=["cowhand"])
    await until(lambda: world.session(question))

    async def is_proved():
        await world.advance(1)
        return await world.events(issue, e.Proved)

    await until(is_proved, 90)
    await world.rested(question)
    assert await told(world, issue) == (
        "- Tests on `HEAD`: 2 of 2 passed. The suite is slow, so it was cut to the changed tests."
        " These fail without this change and pass with it: `new`."
    )


@pytest.mark.slow
async def test_the_bases_results_are_kept_and_an_unknown_runner_is_judged_by_its_exit_code(start):
    runs = []

    async def count(request):
        runs.append(request.path)
        return web.Response()

    async with serve(count) as address:
        script = f"curl -s http://{address}/$(git rev-parse HEAD)\n"
        config = f"verify: sh check-tests\nnetwork: {address}"
        files = FILES | {"check-tests": script + "grep -q 42 app.py", ".github/cowhand.yml": config}
        world = await start(files=files, private_hosts=[INDEX_HOST])
        issues = [await world.work(*delivers(FIXED), title=title) for title in ("First", "Second")]

    for issue in issues:
        assert await told(world, issue) == (
            "- Tests on `HEAD`: passed, by the exit code alone."
            " These fail without this change and pass with it: `sh check-tests`."
        )
    (proof,) = await world.events(issues[1], e.Proved)
    assert runs.count(f"/{proof.base}") == 2  # once, and again because it failed


@pytest.mark.slow
async def test_tests_that_the_change_makes_hang_are_broken_and_a_slow_suite_is_remembered(start):
    world = await start(files=FILES | {"test_app.py": unittests(it="app.answer()")}, proof_seconds=20)
    hangs = {"app.py": "import time\ndef answer(): time.sleep(600)"}
    issue = await world.work(*delivers(hangs), say("It has to wait."))
    assert "**It broke** `python" in await told(world, issue)

    await world.push("main", {"test_slow.py": unittests(slow="time.sleep(600)")})
    for title in ("First", "Second"):
        issue = await world.work(*delivers(FIXED), title=title)
        assert "**Untested**: the suite is slow, and there are no changed tests" in await told(world, issue)
    started, proof = await world.events(issue, e.ProofStarted, e.Proved)
    assert proof.at - started.at < 20


@pytest.mark.slow
async def test_tests_that_do_not_start_leave_a_change_untested_unless_it_mends_that(start):
    files = {"test_app.py": "import lacking\n" + unittests(it="pass"), ".github/cowhand.yml": "setup_session: false"}
    world = await start(files=FILES | files)

    issues = await work_on_each(world, other=delivers(FIXED), mends=delivers({"lacking.py": "# here"}))

    assert "**Untested**: the tests cannot be loaded" in await told(world, issues["other"])
    assert "Ready for review" in await world.status(issues["other"])
    assert "fail without this change, where they cannot be loaded," in await told(world, issues["mends"])


async def test_with_no_test_command_nothing_is_run_and_both_say_untested(world):
    issue = await world.work(*delivers(FIXED))

    assert await told(world, issue) == "- **Untested**: no tests were found"
    assert await world.events(issue, e.ProofStarted, e.Proved, e.ProofShown) == []
