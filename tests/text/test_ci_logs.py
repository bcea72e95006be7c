import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.text.ci_logs import once_each, outline_of, useful_part, whole_log
from tests.logs import FAILED, TRACEBACK, log, long_failure, noise, step
from tests.text.strategies import quick

CLEAN_UP = ["Post job cleanup.", "[command]/usr/bin/git version", "##[error]Cache not saved"]


def test_keeps_the_failing_step_alone():
    failing = step("pytest", "10%\r100%", "\x1b[31mFAILED\x1b[0m test_a", FAILED)
    text = log(*step("make", "built"), *failing, *step("upload", "sent"), *CLEAN_UP, end="\r\n")
    assert useful_part(text) == f"Run pytest\n100%\nFAILED test_a\n{FAILED}"


def test_finds_an_error_in_the_middle_of_a_huge_step():
    noise = log("test_error_handling PASSED", *["fine"] * 50)[1:] * 6000
    trouble = log("compiling a.c", "a.c:3: error: no such type", "  3 | foo x;")[1:]
    part = useful_part(log(*step("make")) + noise + trouble + noise + log("1 failed", FAILED, *CLEAN_UP))
    assert part.startswith("Run make\n[…]\n")
    assert "compiling a.c\na.c:3: error: no such type\n  3 | foo x;\n" in part
    assert part.endswith(f"1 failed\n{FAILED}")
    assert len(part) <= 6000


def test_shows_each_step_that_failed():
    part = useful_part(log(*step("lint", FAILED), *step("test", "x" * 10**6, FAILED)))
    assert part == f"Run lint\n{FAILED}\n\nRun test\n{'x' * 399}…\n{FAILED}"


def test_without_a_marked_error_it_keeps_the_end():
    assert useful_part(log(*["early"] * 999, "Killed", *CLEAN_UP[:2]), 100).endswith("early\nKilled")
    assert useful_part("") == ""


def test_a_failure_in_the_clean_up_counts_when_it_is_the_only_one():
    assert useful_part(log(*step("make", "built"), *CLEAN_UP)) == "\n".join(CLEAN_UP)


@quick
@given(
    st.lists(st.sampled_from([*step("a"), FAILED, *CLEAN_UP, "", "\x1b[1mError: b", "\x1b"])),
    st.integers(0, 300),
)
def test_any_log_comes_back_clean_and_within_the_limit(lines, limit):
    part = useful_part(log(*lines), limit)
    assert len(part) <= limit
    assert "\x1b" not in part
    assert "2027" not in part


REPORTS = {
    "python": TRACEBACK,
    "pytest": ["____ test_total ____", "", "    def test_total():", *["        prepare()"] * 30, "E   assert 1 == 2"],
    "go": ["--- FAIL: TestTotal (0.00s)", *[f"    total_test.go:{n}: got {n}" for n in range(25)]],
    "jest": [
        "  ● total › adds",
        "",
        "    expect(received).toBe(expected)",
        *[f"      at f{n} (a.js:1)" for n in range(25)],
    ],
    "java": ["java.lang.IllegalStateException: closed", *[f"\tat a.B.c{n}(B.java:1)" for n in range(25)]],
    "node": ["TypeError: x is not a function", *[f"    at f{n} (a.js:1)" for n in range(25)]],
    "rust": ["thread 'total' panicked at src/lib.rs:4:5:", "assertion failed", "  left: 1", " right: 2"],
}


@pytest.mark.parametrize("report", REPORTS.values(), ids=REPORTS)
def test_a_failures_report_is_whole_and_has_little_around_it(report):
    retries = [f"ERROR could not connect, try {n}" for n in range(300)]
    output = [*noise(900), *retries, *noise(900), *report, "=== summary ===", *noise(900), FAILED]
    lines = useful_part(log(*step("make test", *output))).split("\n")
    assert "\n".join(filter(None, report)) in "\n".join(lines)
    assert len(lines) < len(report) + 35


def test_a_report_that_does_not_fit_keeps_both_ends_and_a_repeated_one_is_shown_once():
    part = useful_part(long_failure(), 900)
    assert TRACEBACK[0] in part and TRACEBACK[-1] in part and "step7" not in part
    assert useful_part(long_failure(*noise(9), *TRACEBACK)).count("step7.py") == 1


def test_twin_jobs_share_an_excerpt_and_other_failures_do_not():
    logs = {
        "3.11": long_failure(python="3.11"),
        "3.12": long_failure("warning: slow, 1.25s"),
        "other": long_failure("ValueError: too late"),
        "exit": log(*step("make", "Killed", FAILED)),
        "other exit": log(*step("make", "No space left", FAILED)),
    }
    groups = once_each((name, useful_part(text)) for name, text in logs.items())
    assert [names for names, _ in groups] == [["3.11", "3.12"], ["other"], ["exit"], ["other exit"]]


def test_a_whole_log_keeps_its_lines_and_loses_times_and_colours():
    assert whole_log(log("a", "", "1%\r\x1b[1m2%\x1b[0m", end="\r\n")) == "a\n\n2%\n"


def test_an_outline_has_a_files_start_its_failure_and_its_end():
    outline = outline_of("\n".join(["version 7", *noise(5000), *TRACEBACK, *noise(5000), "exiting"]), 6000)
    assert outline.startswith("version 7\n") and "\n".join(TRACEBACK) in outline and outline.endswith("\nexiting")
    assert len(outline) < 6100 and len(outline_of("x" * 10**6, 6000)) < 6100
