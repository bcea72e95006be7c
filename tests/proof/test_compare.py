"""What a proof says, given each tree's results."""

import random

import pytest

from cowhand import events as e
from cowhand.session.proof import proof_lines
from worker.environment.recipe import Suite
from worker.proof.change import Change
from worker.proof.compare import Runs, compare
from worker.proof.results import Results
from worker.testrun.run import SuiteResult

OUTCOMES = {"+": "passed", "-": "failed", "!": "error", "~": "skipped"}
FINDINGS = [name for name, field in e.Proved.model_fields.items() if field.annotation is e.Names]


def results(marked, runner="pytest", exit_code=None, is_cut=False):
    """From text such as "+passes, -fails, !cannot_load, ~skipped"."""
    outcomes = {word[1:]: OUTCOMES[word[0]] for word in marked.split(", ") if word}
    if exit_code is None:
        exit_code = int(bool({"failed", "error"} & set(outcomes.values())))
    return Results.of([(Suite("run", runner), SuiteResult(outcomes, exit_code, "", True))], is_cut=is_cut)


def exits(code):
    return results("", None, code)


def proof_of(base, head, without=None, undone=None, edits=()):
    base, head, without, undone = (results(it) if isinstance(it, str) else it for it in (base, head, without, undone))
    change = Change(base="b" * 40, head="a" * 40, before=dict.fromkeys(edits, "1"), after=dict.fromkeys(edits, "2"))
    return compare(change, Runs(base=base, head=head, without=without or base, undone=undone or head))


def findings(proof):
    return {name: ", ".join(getattr(proof, name).first) for name in FINDINGS if getattr(proof, name)}


# The base, the head, the head's tests on the base, and what is found.
CASES = {
    "nothing changes": ("+a", "+a", None, {}),
    "a new test needs the change": ("+a", "+a, +b", "+a, -b", {"proven": "b"}),
    "an old test is mended": ("-a", "+a", None, {"proven": "a"}),
    "an old test asks for more": ("+a", "+a", "-a", {"proven": "a"}),
    "a new test passes anyway": ("+a", "+a, +b", "+a, +b", {"unproven": "b"}),
    "a failing test is emptied": ("-a", "+a", "+a", {"unproven": "a"}),
    "a test beside the code cannot be moved": ("+a", "+a, +b", None, {"untried": "b"}),
    "a new test is skipped on the base": ("+a", "+a, +b", "+a, ~b", {"untried": "b"}),
    "a test is broken": ("+a, +b", "-a, +b", None, {"broken": "a"}),
    "a fixture is broken": ("+a", "!a", None, {"broken": "a"}),
    "a new test fails": ("+a", "+a, -b", "+a, -b", {"failing": "b"}),
    "a skipped test is enabled, and fails": ("+a, ~b", "+a, -b", "+a, -b", {"failing": "b"}),
    "a test already failed": ("+a, -b", "+a, -b", None, {"already_failing": "b"}),
    "a test is removed": ("+a, +b", "+a", "+a", {"removed": "b"}),
    "a failing test is removed": ("+a, -b", "+a", "+a", {"removed": "b"}),
    "a failing test is skipped": ("+a, -b", "+a, ~b", "+a, ~b", {"skipped": "b"}),
    "a test was skipped before": ("+a, ~b", "+a, ~b", None, {}),
    "one is removed, and one broken": ("+m::a, +m::b", "-m::a", "+m::a", {"broken": "m::a", "removed": "m::b"}),
    "only the new test of a file that cannot load": ("+m::a", "+m::a, +m::b", "!m", {"proven": "m::b"}),
    "another file's failure to load proves nothing": ("+m::a, !n", "+m::a, +mn::b, !n", "+m::a, !n", {
        "untried": "mn::b", "already_failing": "n"
    }),
    "the tests of a broken file are not removed": ("+t.m.C::a, +n::b", "!t.m, +n::b", None, {"broken": "t.m"}),
    "a new file that cannot load hides no removal": ("+m::a, +m::b", "+m::a, !n", "+m::a, !n", {
        "failing": "n", "removed": "m::b"
    }),
    "a file is made to load": ("!m, +n::c", "+m::a, -m::b, ~m::d, +n::c", None, {
        "proven": "m::a", "already_failing": "m::b"
    }),
    "unittest's class cannot be set up": ("+m.C.a, +m.D.b", "!m.C.setUpClass, +m.D.b", None, {
        "broken": "m.C.setUpClass"
    }),
    "Mocha's hook fails": ("+it a, +b", '!it "before all" hook for "a", +b', None, {
        "broken": 'it "before all" hook for "a"'
    }),
    "Go's subtests never start": ("+p::T, +p::T/a", "-p::T", None, {"broken": "p::T"}),
    "Node cannot load a file without it": ("+a", "+a, +b", "-/workspace/w/it.test.js", {"proven": "b"}),
    "Node cannot load a file with it": ("+a, +b", "+a, -b.test.js", None, {"broken": "b.test.js"}),
    "nothing compiles without it": ("+a", "+a, +b", results("", "cargo", 101), {"proven": "b"}),
    "nothing compiles with it": ("+a", results("", "cargo", 101), None, {"broken": "run"}),
    "the runner dies halfway": ("+a, +b", results("+a", exit_code=139), None, {"broken": "run"}),
    "the command failed beside passing tests": (results("+a", exit_code=1), results("+a", exit_code=1), None, {
        "already_failing": "run"
    }),
    "a cut suite misses its coverage": (Results(), results("+a", exit_code=1, is_cut=True), "-a", {"proven": "a"}),
    "by exit code, it needs the change": (exits(0), exits(0), exits(1), {"proven": "run"}),
    "by exit code, it is broken": (exits(0), exits(2), None, {"broken": "run"}),
    "by exit code, it already failed": (exits(1), exits(1), None, {"already_failing": "run"}),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_what_is_found(case):
    base, head, without, expected = CASES[case]
    proof = proof_of(base, head, without)
    assert (findings(proof), proof.untested) == (expected, None)
    assert proof.is_red == bool({"broken", "failing"} & expected.keys())


@pytest.mark.parametrize("tree", ["base", "head", "without"])
def test_a_test_that_changes_on_a_rerun_is_flaky_and_nothing_else(tree):
    trees = {"base": "+a, +b", "head": "+a, +b", "without": "+a, +b"}
    trees[tree] = results("+a, -b").with_rerun(results("+a, +b"))
    assert findings(proof_of(**trees)) == {"flaky": "b"}


def test_a_failure_that_repeats_is_not_flaky():
    assert findings(proof_of("+a", results("-a").with_rerun(results("!a")))) == {"broken": "a"}


def test_what_passes_only_by_the_changed_way_of_running_is_neither_proof_nor_counted():
    proof = proof_of("+a, +b", "+a, +b, +c", without="+a, +b, -c", undone="+a, -b, -c")
    assert (findings(proof), proof.passed, proof.is_red) == ({"masked": "b, c"}, 1, False)
    assert findings(proof_of("+a", "+a, +c", without="+a, -c", undone="+a, +c")) == {"proven": "c"}
    assert findings(proof_of("+a", "+a, +c", without="+a, -c", undone="+a")) == {"untried": "c"}


@pytest.mark.parametrize("head", [results("", exit_code=0), results("", exit_code=5), results("~a")])
def test_a_head_on_which_no_test_ran_is_untested(head):
    proof = proof_of("+a", head, head)
    evidence, caveats = proof_lines(proof)
    assert evidence == "**Untested**: no test ran" and caveats in ("It removed `a`.", "It skipped `a`.")


def test_the_words():
    assert proof_lines(proof_of("+a", "+a")) == ["Tests on `aaaaaaa`: 1 of 1 passed. It has no new tests."]
    assert "also pass without this change" in proof_lines(proof_of("+a", "+a", edits=["test_a.py"]))[0]
    assert "passed, by the exit code alone" in proof_lines(proof_of(exits(0), exits(0)))[0]
    assert "where they cannot be loaded" in proof_lines(proof_of("+a", "+a, +m::b", "+a, !m"))[0]


def test_a_large_suite_makes_a_small_proof():
    many = ", ".join(f"+module::test_{number:05}" for number in range(30_000))
    proof = proof_of(many, many.replace("+", "-"))
    assert proof_lines(proof)[1].endswith("`module::test_00004` and 29995 more.")
    assert len(proof.model_dump_json()) < 2000


def test_nothing_is_proven_unless_it_was_seen_to_pass_and_not_to_pass_without():
    rng = random.Random(17)
    for _ in range(2000):
        names = ["m", "m::a", "m::b", "n::a", "x.js"]
        marked = [", ".join(rng.choice("+++-!~") + name for name in rng.sample(names, 4)) for _ in range(4)]
        base, head, without, undone = map(results, marked)
        proof = proof_of(base, head, without, undone)
        for name in proof.proven.first:
            assert head.outcomes[name] == undone.outcomes[name] == "passed"
            assert without.outcomes.get(name) not in ("passed", "skipped")
        regressions = {name for name in head.failures if base.outcomes.get(name) == "passed"}
        assert regressions <= set(proof.broken.first) <= head.failures


@pytest.mark.parametrize(("base", "head", "without"), [(1, 1, exits(1)), (0, 1, exits(1)), (0, 0, Results())])
def test_an_exit_code_that_says_nothing_of_the_edited_tests_is_not_read_as_their_result(base, head, without):
    proof = proof_of(exits(base), exits(head), without, edits=["spec/answer_spec.rb"])
    assert proof_lines(proof)[0].endswith("It edits tests, which could not be compared with the base.")
