"""What becomes of a pull request, given its session's state and what the forge says."""

from dataclasses import replace

import pytest

from bot.forge.model import CheckResult, Comparison, User
from bot.reconcile.decide import MOST_REPAIRS, Facts, MarkReady, Patience, Repair, Resolve, WritePull, decide
from cowhand import events as e
from cowhand.session.waits import waits_of
from tests.life_cycle.samples import (
    NAME,
    RUNNING,
    US,
    MemoryLog,
    ended,
    job,
    message,
    pull,
    pull_request,
    pushed,
    status,
)

PATIENCE = Patience(grace=120, checks=7200)
OPENED = [message(), RUNNING, pushed(), e.PullChanged(pull=pull())]
DELIVERED = [*OPENED, ended()]
ASKING = [message(11), RUNNING, e.QuestionAsked(question="Tabs?"), ended("requires_action")]
STOPPED = [e.UserInterrupt(reason="ann asked"), RUNNING, ended("stopped")]
GREEN = job("build", "passed")
RED = job("build", "failed")
PENDING = job("build", "pending")
UNPAID = job("build", "failed", obstacle="recent account payments have failed")
POLICY = status("policy", "pending", "Waiting for 1 approval")
ACTIONS = {MarkReady: "mark ready", Repair: "repair", Resolve: "resolve", WritePull: "write"}


def workflow_run(name, state, obstacle=""):
    return CheckResult(name=name, source=name, state=state, obstacle=obstacle)


def look(log, now=1, **facts):
    """Logs what is decided, and returns the action or else what the pull request waits for."""
    found = Facts(**{"repository": NAME, "login": US, "asked_at": now, "pull": pull_request()} | facts)
    decision = decide(log.state, found, now, PATIENCE)
    log.append(*decision.events)
    return ACTIONS[type(decision.action)] if decision.action else log.state.pulls[NAME].waiting_for


def waits(log):
    return [wait.kind for wait in waits_of(log.state)]


# What it comes to at once, after the grace for a first check, and after the longest wait for checks.
OVER_TIME = {
    "green": ([GREEN], "mark ready", "mark ready", "mark ready"),
    "red": ([RED], "repair", "repair", "repair"),
    "red beside a running one": ([RED, job("slow", "pending")], "repair", "repair", "repair"),
    "no checks": ([], "checks", "mark ready", "mark ready"),
    "one never finishes": ([GREEN, job("slow", "pending")], "checks", "checks", "person"),
    "a status never finishes": ([GREEN, status("deploy", "pending")], "checks", "checks", "person"),
    "cancelled": ([job("build", "halted", obstacle="it was cancelled")], "checks", "person", "person"),
    "a workflow fails with no jobs": ([workflow_run("Tests", "failed", "its file")], "person", "person", "person"),
    "a workflow waits to be approved": ([GREEN, workflow_run("Tests", "halted", "x")], "checks", "person", "person"),
    "one that is called a review": ([GREEN, workflow_run("Code review", "halted", "x")], "checks", "person", "person"),
    "no change can mend it": ([UNPAID], "person", "person", "person"),
    "a change can mend another": ([UNPAID, job("lint", "failed")], "repair", "repair", "repair"),
    "a status waits for a review": ([GREEN, POLICY], "mark ready", "mark ready", "mark ready"),
    "only that has appeared": ([POLICY], "checks", "mark ready", "mark ready"),
    "a preview is no review": ([GREEN, status("deploy", "pending", "Deploy Preview")], "checks", "checks", "person"),
    "nor is a job with that name": ([GREEN, job("review", "pending")], "checks", "checks", "person"),
}


@pytest.mark.parametrize("case", OVER_TIME)
def test_checks_as_time_passes(case):
    results, *expected = OVER_TIME[case]
    log = MemoryLog(*DELIVERED)
    assert [look(log, now, results=results) for now in (1, 125, 7205)] == expected


ON_THE_BASE = {
    "red there too": ([[RED]], "", "mark ready"),
    "green there": ([[GREEN]], "", "repair"),
    "never run there": ([[], []], "", "repair"),
    "red in another workflow": ([[job("build", "failed", workflow="Docs"), GREEN]], "", "repair"),
    "red only in another workflow": ([[job("build", "failed", workflow="Docs")]], "", "repair"),
    "the newest commit has no results": ([[], [RED]], "", "mark ready"),
    "the newest commit is still running": ([[PENDING], [RED]], "", "mark ready"),
    "the newest run was cancelled": ([[job("build", "halted")], [RED]], "", "mark ready"),
    "mended there since": ([[GREEN], [RED]], "", "repair"),
    "mending it is the task": ([[RED]], "The build is broken on main.", "repair"),
    "mending another is": ([[RED]], "Fix the lint job.", "mark ready"),
}


@pytest.mark.parametrize("case", ON_THE_BASE)
def test_a_red_check_and_the_base(case):
    base_results, request, expected = ON_THE_BASE[case]
    assert look(MemoryLog(*DELIVERED), results=[RED], base_results=base_results, requests=[request]) == expected


def test_namesakes_are_told_apart_by_their_workflows():
    log = MemoryLog(*DELIVERED)
    look(log, results=[PENDING, job("build", "passed", workflow="Docs")])
    assert [check.name for check in log.state.pulls[NAME].checks] == ["Tests / build", "Docs / build"]


def test_the_grace_for_a_first_check_runs_from_the_opening_though_the_push_was_long_before():
    log = MemoryLog(*DELIVERED, clock=lambda: 1000)
    assert [look(log, now) for now in (1001, 1119, 1121)] == ["checks", "checks", "mark ready"]


@pytest.mark.parametrize("events", [OPENED, [*DELIVERED, *ASKING], [*DELIVERED, *STOPPED], [*OPENED, ended("error")]])
@pytest.mark.parametrize("result", [GREEN, RED])
def test_nothing_is_done_unless_the_session_rests(events, result):
    assert look(MemoryLog(*events), results=[result]) in (None, "checks")


@pytest.mark.parametrize("lag", [{"branch_tip": "newer"}, {"pull": pull_request(has_conflicts=None)}])
def test_nothing_is_judged_while_the_forge_lags(lag):
    assert look(MemoryLog(*DELIVERED), results=[GREEN], **lag) == "checks"


def test_a_failed_verify_command_counts_for_its_own_commit_only():
    failed = [e.Check(name="make test", outcome="failed", is_command=True)]
    assert look(MemoryLog(*DELIVERED, e.Verified(commit="abc", checks=failed)), results=[GREEN]) == "repair"
    assert look(MemoryLog(*DELIVERED, e.Verified(commit="old", checks=failed)), results=[GREEN]) == "mark ready"


def test_repairs_are_bounded_until_a_person_speaks():
    repair = [e.SystemMessage(text="", is_repair=True), RUNNING, ended()]
    log = MemoryLog(*DELIVERED, *repair * MOST_REPAIRS)
    assert look(log, results=[RED]) == "person"

    log.append(message(11), RUNNING, ended())

    assert look(log, results=[RED]) == "repair"


def test_a_conflict_is_tried_once_and_after_an_approval_only_with_leave():
    facts = {"pull": pull_request(has_conflicts=True), "base_tip": "base", "results": [RED]}
    tried = [e.SystemMessage(text="", problems=[f"conflict:{NAME}:base"]), RUNNING, ended()]

    assert look(MemoryLog(*DELIVERED), **facts) == "resolve"
    assert look(MemoryLog(*DELIVERED, *tried), **facts) == "resolution"
    assert look(MemoryLog(*DELIVERED), **facts, is_approved=True) == "leave_to_merge"


def test_a_wait_whose_cause_has_gone_ends_even_while_a_question_stands():
    log = MemoryLog(*DELIVERED)
    look(log, results=[UNPAID])
    log.append(*ASKING)

    assert look(log, results=[UNPAID]) == "person"
    assert look(log, results=[GREEN]) is None
    assert waits(log) == ["question"]


def test_a_pull_request_that_is_ready_again_has_the_same_wait():
    log, ready = MemoryLog(*DELIVERED), pull_request(state="ready")
    look(log, pull=ready, results=[GREEN])
    (first,) = waits_of(log.state)

    look(log, pull=ready, results=[GREEN, job("on-ready", "pending")])
    assert waits(log) == []

    look(log, pull=ready, results=[GREEN, job("on-ready", "passed")])
    assert waits_of(log.state) == [first]


def test_one_that_turns_red_after_a_stop_is_no_longer_ready():
    log, ready = MemoryLog(*DELIVERED), pull_request(state="ready")
    look(log, pull=ready, results=[GREEN])
    log.append(*STOPPED)
    assert waits(log) == ["ready"]

    look(log, pull=ready, results=[RED])

    assert waits(log) == []


@pytest.mark.parametrize(("reviewers", "expected"), [(("Ann",), []), (("bob",), ["ready"])])
def test_a_review_request_has_told_the_requester_already(reviewers, expected):
    log = MemoryLog(*DELIVERED)
    look(log, pull=pull_request(state="ready", requested_reviewers=reviewers), results=[GREEN])
    assert waits(log) == expected


def test_one_that_a_person_turns_back_into_a_draft_stays_one():
    log = MemoryLog(*DELIVERED)
    look(log, pull=pull_request(state="ready"), results=[GREEN])
    assert look(log, results=[GREEN]) is None


def test_a_persons_pull_request_from_the_branch_is_taken_as_it_is_and_ours_is_seen_closed():
    log = MemoryLog(*OPENED, e.PullWanted(repository=NAME, title="Reworded", body=""))
    theirs = replace(pull_request(number=3), author=User(login="ann"))

    look(log, pull=pull_request(state="closed"), of_branch=theirs)

    seen = [
        (each.pull.number, each.pull.state, each.pull.own) for each in log.events if isinstance(each, e.PullChanged)
    ]
    assert seen[1:] == [(2, "closed", True), (3, "draft", False)]
    assert not log.state.wanted_pulls


@pytest.mark.parametrize(("stopped_at", "follows_up"), [(None, True), (9, True), (11, False)])
def test_commits_after_the_merge_get_a_pull_request_unless_somebody_has_said_stop(stopped_at, follows_up):
    log = MemoryLog(*OPENED, e.PullChanged(pull=pull(state="merged")), pushed("late", time=6), ended())
    if stopped_at:
        log.append(e.StopNoted(moment=e.Moment(at=stopped_at)))

    look(log, pull=pull_request(state="merged", merged_at=5), since_merge=Comparison(ahead_by=1, behind_by=0))

    assert (NAME in log.state.wanted_pulls) == follows_up
