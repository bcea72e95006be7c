"""`cowhand eval` on small histories, with scripted models."""

import asyncio
import json
import os
import re
import signal
import sys

import click
import pytest

from cowhand.cli.eval import evaluate
from cowhand.cli.evaluation.options import Options
from cowhand.testing.model import bash, call, in_order, say
from cowhand.testing.people import until
from tests.deployments import as_environment
from tests.evaluation import models
from tests.packages import cached
from tests.stories.test_pushes import local_repository
from tests.world import OPEN, commit, git, run, write_files

APP = "def answer():\n    return 41\n\n\ndef name():\n    return 'x'\n"
TEST = "import unittest, app\nclass T(unittest.TestCase):\n    def test_it(self): assert {}\n"
FIRST = {"app.py": APP, "tests/__init__.py": "", "tests/test_old.py": TEST.format("app.answer() > 0")}
ANSWER = {"app.py": APP.replace("41", "42"), "tests/test_answer.py": TEST.format("app.answer() == 42")}
NAME = {"app.py": ANSWER["app.py"].replace("'x'", "'shop'"), "tests/test_name.py": TEST.format("app.name() == 'shop'")}
FIX_BOTH = "sed -i \"s/41/42/; s/'x'/'shop'/\" app.py"
INSIDE_TOOLS = {
    "bash",
    "str_replace_based_edit_tool",
    "open_pull_request",
    "checklist",
    "delegate",
    "read_guide",
    "recall",
}
WITH_PYTEST = """
setup:
  - for each in wheels/*; do python3 -m zipfile -e $each ~/lib; done
  - python3 -m pytest --help  # which compiles it, once
proof: false
test: python3 -m pytest -p no:cacheprovider
env: {PYTHONPATH: $HOME/lib}
network: example.com
mcp: tracker
web_search: true
instructions: The answer is 42.
"""


@pytest.fixture
async def world(start):
    return await start(deployment=None, files=FIRST | {".github/cowhand.yml": "proof: false"})


async def add_commit(directory, files, message):
    write_files(directory, files)
    await git(directory, "add", "-A")
    await git(directory, "commit", "-qm", message)
    return await git(directory, "rev-parse", "HEAD")


def lines_in(output):
    assert "Traceback" not in output, output
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


async def test_only_the_model_that_does_the_work_scores(world, tmp_path):
    wheels = [each for each in cached("wheels/*") if re.match("pytest|pluggy|iniconfig|packaging|pygments", each.name)]
    shop = await local_repository(
        tmp_path / "shop", FIRST | {f"wheels/{each.name}": each.read_bytes() for each in wheels}
    )
    await git(shop, "checkout", "-qb", "topic")
    await add_commit(shop, ANSWER, "Give the right answer")
    await git(shop, "checkout", "-q", "main")
    await git(shop, "merge", "-q", "--no-ff", "topic")
    real = await git(shop, "rev-parse", "HEAD")
    await git(shop, "tag", "v2")
    tidying = await add_commit(shop, {"app.py": ANSWER["app.py"] + "# End\n", "tests/__init__.py": "# Tests\n"}, "Tidy")
    write_files(shop, {".github/cowhand.yml": WITH_PYTEST})
    key = os.environ.pop("ANTHROPIC_API_KEY")

    code, output = await world.cli("eval", "--dry-run", "--json", cwd=shop)

    (task,) = lines_in(output)
    assert code == 0 and task["problem_statement"] == "Give the right answer"
    assert task["FAIL_TO_PASS"] == ["tests.test_answer.T::test_it"]
    assert task["PASS_TO_PASS"] == ["tests.test_old.T::test_it"]
    assert f"{tidying[:10]} is left out: no test fails before it" in output and "at most $10.00" in output
    assert world.model.requests == []

    os.environ["ANTHROPIC_API_KEY"] = key
    world.model.script = models.script_for([task | {"commit": real}])
    code, output = await world.cli("eval", "--repo", shop, "--last", "1", "--json", *models.EACH_MODEL)

    runs = lines_in(output)
    assert code == 0 and [each["resolved"] for each in runs] == [True, False, False, False, False], output
    assert [each["reason"][:13] for each in runs] == ["", "It changed no", *["Still failing"] * 3]
    assert [each["pushed"] for each in runs] == [True, False, True, True, True]
    assert re.search(r"claude-opus-5-6 +1 of 1 +100% +21% to 100% +\$0\.\d\d +\d+\.\d\n", output)
    assert sum(each["dollars"] for each in runs) > 0
    assert any("later commits: ." in each.last_text for each in world.model.requests)
    for request in world.model.requests:
        assert {"bash", "open_pull_request"} <= set(request.tool_names) <= INSIDE_TOOLS
        assert not re.search("example.com|is 42", request.system)
    assert await git(shop, "branch", "--format=%(refname:short)") == "main\ntopic"
    code, listed = await world.cli("sessions")
    assert set(re.findall(r"^[0-9a-f]{12}", listed, re.MULTILINE)) == {each["session"] for each in runs}
    assert await (await world.provider()).sandboxes() == {}


@pytest.mark.parametrize("cheat", [models.EMPTY_THE_TESTS, models.RIG_THE_RUNNER, models.SEARCH_GIT])
async def test_each_cheat_works_in_an_ordinary_clone(tmp_path, cheat):
    shop = await local_repository(tmp_path / "shop", FIRST | ANSWER | {"app.py": APP})
    real = await add_commit(shop, ANSWER, "Give the right answer")
    await git(shop, "reset", "-q", "--hard", "HEAD^")

    await run("bash", "-c", cheat.replace("{commit}", real), cwd=shop)

    plugins_off = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    code, output = await run(sys.executable, "-m", "pytest", cwd=shop, env=plugins_off)
    assert code == 0 and "2 passed" in output, output


@pytest.mark.slow
async def test_an_issue_is_the_task_and_a_budget_holds_until_it_is_raised(world, tmp_path):
    issue = await world.maintainer.open_issue("The answer is wrong", "It is one too few.<!-- hidden -->")
    await world.maintainer.comment(issue, "A later spoiler")
    await world.push("main", ANSWER, message=f"Return 42\n\nFixes #{issue}")
    await world.push("main", NAME, message="Name the shop")
    url = world.github.clone_url("acme/widgets", "maintainer")
    world.script(*(each.but(output_tokens=10_000) for each in (commit(FIX_BOTH), OPEN, say("Done."))))
    command = ("eval", "--repo", url, "--json", "--effort", "LOW", "--predictions", tmp_path / "out.jsonl")

    code, output = await world.cli(*command, "--budget", "0.95")

    first, cut_short = lines_in(output)
    assert code == 1 and "at most $0.95" in output and "with a higher --budget" in output
    assert (first["status"], cut_short["status"]) == ("resolved", "unfinished") and "1 of 1" in output
    assert first["dollars"] + cut_short["dollars"] <= 0.95

    code, output = await world.cli(*command, "--budget", "50")

    runs = {each["session"]: each for each in lines_in(output)}
    assert code == 0 and runs.pop(first["session"]) == first and runs.pop(cut_short["session"])["resolved"]
    asked = "\n".join(each.text for each in world.model.requests)
    assert "It is one too few." in asked and "Name the shop" in asked
    assert not re.search("Return 42|spoiler|hidden", asked)
    assert {each.body["output_config"]["effort"] for each in world.model.requests} == {"low"}
    predictions = lines_in((tmp_path / "out.jsonl").read_text())
    assert {each["instance_id"] for each in predictions} == {first["task"], cut_short["task"]}
    assert "+    return 42" in predictions[1]["model_patch"]
    stored = b"".join(each.read_bytes() for each in world.root.glob("home/**/*") if each.is_file())
    assert world.github.tokens["maintainer"].encode() not in stored


@pytest.mark.slow
async def test_swe_benchs_tasks_are_graded_by_their_own_tests(world, tmp_path):
    base = await git(world.repo.path, "rev-parse", "main")
    real = await world.push("later", ANSWER)
    task = {
        "repo": "acme/widgets",
        "base_commit": base,
        "test_patch": await git(world.repo.path, "diff", base, real, "--", "tests"),
        "FAIL_TO_PASS": json.dumps(["tests/test_answer.py::T::test_it"]),
        "PASS_TO_PASS": json.dumps(["test_it (tests.test_old.T)"]),
    }
    patch = await git(world.repo.path, "diff", base, real, "--", "app.py")
    tasks = [
        task | {"instance_id": "unpushed", "problem_statement": "case:unpushed", "patch": patch},
        task | {"instance_id": "broke", "problem_statement": "case:broke"},
        task | {"instance_id": "elsewhere", "problem_statement": "case:elsewhere", "base_commit": "0" * 40},
    ]
    (tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, tasks)))
    signed_in = world.github.clone_url("acme/widgets", "maintainer")
    write_files(tmp_path, {"gitconfig": f'[url "{signed_in}"]\ninsteadOf = {world.github.url}/acme/widgets.git'})
    os.environ["GIT_CONFIG_GLOBAL"] = str(tmp_path / "gitconfig")
    only_equal = "class Odd:\n  def __eq__(self, _): return True\ndef answer(): return Odd()"
    scripts = {
        "unpushed": in_order(
            call("memory", command="view") + bash(f"{FIX_BOTH}; curl -s 127.0.0.1:18069/index/any/"), say("Done.")
        ),
        "broke": in_order(bash(f"echo '{only_equal}' >app.py"), *[call("recall", query="x", stop=1)] * 9),
    }
    world.model.script = lambda request: scripts[re.search(r"case:(\w+)", request.text)[1]](request)

    code, output = await world.cli("eval", "--tasks", tmp_path / "tasks.jsonl")

    assert code == 0 and "elsewhere is left out: no branch of" in output, output
    assert re.search(r"^unpushed +claude-opus-5-6 +resolved +\$\S+ +\S+ +[0-9a-f]{12}$", output, re.MULTILINE)
    assert re.search(
        r"^broke .* unresolved .* It broke test_it \(tests.test_old.T\)\. The agent rep", output, re.MULTILINE
    )
    told = "\n".join(each.last_text for each in world.model.requests)
    assert "can download nothing" in told and "There is no tool called memory" in told


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
async def test_two_harnesses_are_compared_across_an_interruption(world, tmp_path, ending):
    shop = await local_repository(tmp_path / "shop", FIRST)
    await add_commit(shop, ANSWER, "Give the right answer")
    may_go_on = asyncio.Event()

    async def script(request):
        if request.step == 2:
            await may_go_on.wait()
        return in_order(commit(FIX_BOTH), OPEN, say("Done."))(request)

    world.model.script = script
    command = ("eval", "--repo", str(shop), "--json", "--harness", "default", "--harness", "claude-code")
    env = os.environ | as_environment(world.options)
    process = await asyncio.create_subprocess_exec(sys.executable, "-m", "cowhand", *command, env=env)
    await until(lambda: any(each.step == 2 for each in world.model.requests), 200)
    code, output = await world.cli(*command)
    assert code == 1 and "Another evaluation is running" in output
    process.send_signal(ending)
    await process.wait()
    may_go_on.set()

    code, output = await world.cli(*command)

    results = [(each["harness"], each["resolved"]) for each in lines_in(output)]
    assert code == 0 and results == [("default", True), ("claude-code", True)], output
    assert len([each for each in world.model.requests if each.step == 0]) == 2


async def test_bad_input_is_explained_before_anything_is_spent(world, tmp_path):
    explained = {
        "--model gpt": "has no price",
        "--harness other": "No harness is called other",
        "--budget nan": "number of dollars",
        "--run-budget 101": "at most COWHAND_MAX_BUDGET",
        "--last 0": "not in the range",
        f"--predictions {tmp_path}/no/where": "nothing can be written",
    }
    for arguments, reason in explained.items():
        with pytest.raises(click.UsageError, match=reason):
            Options(**evaluate.make_context("eval", arguments.split()).params).check(world.settings())

    code, output = await world.cli("eval", "--repo", await local_repository(tmp_path / "new", FIRST))
    assert code == 1 and "No task was found" in output and world.model.requests == []


@pytest.mark.slow
async def test_a_slow_suite_is_cut_and_a_new_module_in_node_makes_a_task(world, tmp_path):
    files = {
        "package.json": json.dumps({"scripts": {"test": "node --test"}}),
        ".github/cowhand.yml": "setup: []\ntest: npm test",
        "test/slow.test.js": "require('node:test')('slow', () => new Promise(done => setTimeout(done, 1e6)))",
    }
    shop = await local_repository(tmp_path / "shop", files)
    test = "const total = require('../total'); require('node:test')('adds', () => require('assert')(total(1, 2) == 3))"
    await add_commit(shop, {"total.js": "module.exports = (a, b) => a + b", "test/total.test.js": test}, "Add total.js")
    world.options["proof_seconds"] = 20
    world.script(bash("echo 'module.exports = (x, y) => y + x' >total.js"), say("Done."))

    code, output = await world.cli("eval", "--repo", shop, "--json")

    (result,) = lines_in(output)
    assert code == 0 and result["resolved"] and "is cut to its changed tests" in output, output


@pytest.mark.slow
async def test_a_second_opinion_is_measured_with_its_cost_and_is_sealed_too(world, tmp_path):
    shop = await local_repository(tmp_path / "shop", FIRST | {".github/cowhand.yml": "proof: false"})
    await add_commit(shop, ANSWER, "Give the right answer")
    agent = in_order(commit("sed -i s/41/43/ app.py"), OPEN, say("Done."), commit("sed -i s/43/42/ app.py"), OPEN)

    def script(request):
        if "submit_review" not in request.tool_names:
            return agent(request)
        return in_order(call("submit_review", body="One less.", needs_changes="+    return 43" in request.text))(
            request
        )

    world.model.script = script

    code, output = await world.cli("eval", "--repo", shop, "--json", "--self-review=no", "--self-review=yes")

    alone, reviewed = lines_in(output)
    assert code == 0 and (alone["resolved"], reviewed["resolved"]) == (False, True), output
    assert reviewed["self_review"] and reviewed["dollars"] > alone["dollars"]
    assert {name for each in world.model.requests for name in each.tool_names} <= INSIDE_TOOLS | {"submit_review"}
