"""Each test's outcome, from the real runner. In every suite one test passes, one fails and one is skipped."""

import json
import os
from pathlib import Path

import pytest

from cowhand.cli.check import passing_session
from cowhand.config.repository import Config
from tests.deployments import as_environment
from tests.packages import CACHE, TOOLS, open_index
from tests.services import missing
from tests.stories.test_pushes import local_repository
from worker.proof.clean import clean_sandbox
from worker.testrun.run import read_outcomes, run_tests
from worker.testrun.runners import RUNNERS

slow = pytest.mark.slow
UNITTEST = """import unittest
class It(unittest.TestCase):
    def test_good(self):
        "A docstring ... FAIL"
        print("noise")
    def test_bad(self):
        for n in (1, 2):
            with self.subTest(n): assert n == 1
    @unittest.skip("not now")
    def test_later(self): pass
"""
PYTEST = "import pytest\ndef test_good(): pass\ndef test_bad(): assert 0\ndef test_later(): pytest.skip()"
JS = "describe('it', () => { it('good', () => {}); it('bad', () => { throw Error() }); it.skip('later', () => {}) })"
GO = 'package it\nimport "testing"\n' + "".join(
    f"func Test{name}(t *testing.T) {{ {body} }}\n"
    for name, body in [("Good", ""), ("Bad", "t.Fail()"), ("Later", "t.Skip()")]
)
RUST = "#[test] fn good() {}\n#[test] fn bad() { panic!() }\n#[test] #[ignore] fn later() {}"


def script(command, name="it.test.js", head=""):
    return {"package.json": json.dumps({"scripts": {"test": command}}), name: head + JS}


CASES = {
    "unittest": ({"test_it.py": UNITTEST}, "test_it.It.test_good"),
    "pytest": ({"test_it.py": PYTEST}, "test_it::test_good"),
    "node": (script("node --test", head="const {describe, it} = require('node:test');") | {".nvmrc": "22"}, "it::good"),
    "bun": (script("bun test") | {"bunfig.toml": ""}, "it.test.js::it::good"),
    "jest": (script("jest"), "it.test.js::it good"),
    "vitest": (script("vitest --globals"), "it.test.js::it good"),
    "mocha": (script("mocha --reporter spec", "test/it.js"), "it good"),
    "go": ({"go.mod": "module example.com/it\ngo 1.24", "it_test.go": GO}, "example.com/it::TestGood"),
    "cargo": ({"Cargo.toml": "[package]\nname = 'it'\nedition = '2024'", "src/lib.rs": RUST}, "it::good"),
}


@pytest.mark.parametrize("runner", [each if each == "unittest" else pytest.param(each, marks=slow) for each in CASES])
async def test_each_test_is_named_with_its_outcome(start, tmp_path, runner):
    files, good = CASES[runner]
    config = Config()
    if runner in ("jest", "vitest", "mocha"):
        if not (archive := CACHE.with_name("runners.tar")).exists():
            missing("What tests/fetch-runners fetches")
        files = files | {"runners.tar": Path(archive).read_bytes()}
        config = Config(setup=["tar -xf runners.tar"])
    async with open_index() as index:
        world = await start(deployment=None, tool_cache=TOOLS, **index.options)
        os.environ |= as_environment(world.options)
        shop = await local_repository(tmp_path / "shop", files)
        async with passing_session(shop, config) as session, clean_sandbox(session, None) as booted:
            (suite,) = booted.plan.recipe.suites
            result = await run_tests(booted.sandbox, suite, seconds=600, keep_going=True)

    assert (suite.runner, booted.untested) == (runner, None), booted.notes
    expected = {good: "passed", good.replace("good", "bad").replace("Good", "Bad"): "failed"}
    if runner != "mocha":
        expected[good.replace("good", "later").replace("Good", "Later")] = "skipped"
    assert result.outcomes == expected, result.output
    assert result.exit_code and result.has_begun and not result.is_cut_short


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_report_that_is_hostile_or_broken_names_no_test(runner):
    entities = '<!DOCTYPE a [<!ENTITY b "c">]><testsuite><testcase name="&b;"/></testsuite>'
    for text in ("", "<a", entities, "<a>" * 5000 + "</a>" * 5000, "[" * 5000, '{"testResults": [1, {}]}', "{1}"):
        assert read_outcomes(RUNNERS[runner], text, text) == {}


def test_mavens_reports_are_read_together_and_the_worse_of_two_namesakes_stands():
    def report(*cases):
        return f"<?xml version='1.0'?><testsuite name='s'>{''.join(cases)}</testsuite>"

    good, threw = "<testcase classname='a.B' name='c'/>", "<testcase classname='a.B' name='c'><error/></testcase>"
    reports = [report(threw), report(good, good.replace("'c'", "'d'")), ""]
    assert read_outcomes(RUNNERS["maven"], "", "\0".join(reports)) == {"a.B::c": "failed", "a.B::d": "passed"}
