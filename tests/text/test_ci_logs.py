from hypothesis import given
from hypothesis import strategies as st

from bot.text.ci_logs import useful_part
from tests.text.strategies import quick

FAILED = "##[error]Process completed with exit code 1."
CLEAN_UP = ["Post job cleanup.", "[command]/usr/bin/git version", "##[error]Cache not saved"]


def log(*lines, end="\n"):
    return "\ufeff" + "".join(f"2027-01-02T10:00:00.1234567Z {line}{end}" for line in lines)


def step(command, *output):
    return [
        f"##[group]Run {command}",
        "shell: /usr/bin/bash -e {0}",
        "env:",
        "  A: b",
        "##[endgroup]",
        *output,
    ]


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
