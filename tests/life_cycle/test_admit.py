"""`admit`, the order of acts, and the waits that come of them."""

from dataclasses import replace

import pytest

from cowhand import events as e
from cowhand.session.admit import STALE_SECONDS, admit
from cowhand.session.intents import Access, Approve, Ask, Stop
from cowhand.session.waits import to_approve, waits_of
from tests.life_cycle.samples import CONFIGURED, NAME, RUNNING, MemoryLog, ended, message, pull, pushed, state_after

ACCESS = Access(may_instruct=True, is_served=True, would_leak=False, max_budget=100, spent=5)
HELD = e.PushHeld(repository=NAME, commit="abc", diff="+42")
CALL = e.CallHeld(digest="call", tool="tracker/create", input={})
QUESTION = e.QuestionAsked(question="Tabs?")
WORKING = [message(), RUNNING]
ANSWERED = [*WORKING, ended()]
HOLDING = [*WORKING, HELD, ended("requires_action")]
PLANNING = [message(plan_only=True), RUNNING]
PLANNED = [*PLANNING, ended("requires_action")]
DELIVERED = [*WORKING, pushed(), e.PullChanged(pull=pull()), ended()]


def on_the_forge(at, heard, comment=None):
    return e.Moment(at=at, heard=heard, comment=comment)


def direct(at, heard):
    return e.Moment(at=at, heard=heard, is_direct=True)


def ask(at=20, access=ACCESS, budget=None, **more):
    return Ask(message=message(at, budget=budget), access=access, **more)


def stop(at=20, **more):
    return Stop(reason="ann asked", moment=e.Moment(at=at), **more)


def approve(state, **more):
    wait = to_approve(state)
    usual = {"message": message(20), "access": ACCESS, "seen": frozenset([wait.key] if wait else [])}
    return Approve(**usual | more)


def kinds(verdict):
    return [type(event) for event in verdict.events]


def waits(*events):
    return [wait.kind for wait in waits_of(state_after(*events))]


IN_ORDER = {
    "the forge's seconds outrank the order of hearing": (on_the_forge(10, 99), on_the_forge(11, 1)),
    "in one second, the ids of comments do": (on_the_forge(10, 99, comment=1), on_the_forge(10, 1, comment=2)),
    "with nothing else to go by, hearing does": (on_the_forge(10, 1), on_the_forge(10, 2, comment=1)),
    "what was heard before a direct act came before it": (on_the_forge(11, 1), direct(10, 2)),
    "an old comment that is heard after a direct act": (on_the_forge(5, 3), direct(10, 2)),
    "a new comment after a direct act": (direct(10, 2), on_the_forge(11, 3)),
    "a comment in the second of a direct act, heard after it": (direct(10, 2), on_the_forge(10, 3)),
    "two direct acts, though the estimate of the forge's clock went back": (direct(11, 1), direct(10, 2)),
    "our clock is far ahead of the forge's": (direct(10, 5000), on_the_forge(11, 5001)),
    "our clock is far behind the forge's": (on_the_forge(5000, 12), direct(5001, 11)),
}


@pytest.mark.parametrize("case", IN_ORDER)
def test_which_act_came_first(case):
    first, second = IN_ORDER[case]
    assert first.is_before(second)
    assert not second.is_before(first)
    assert not first.is_before(first)


@pytest.mark.parametrize("door", ["thread", "dashboard", "api", "terminal"])
@pytest.mark.parametrize("kind", [Ask, Approve])
@pytest.mark.parametrize(
    ("intent", "refusal"),
    [
        (ask(), None),
        (ask(access=replace(ACCESS, may_instruct=False, would_leak=True)), "not_allowed"),
        (ask(access=replace(ACCESS, is_served=False)), "not_served"),
        (ask(access=replace(ACCESS, would_leak=True)), "would_leak"),
        (ask(is_unaddressed=True), "unaddressed"),
        (ask(age=STALE_SECONDS), None),
        (ask(age=STALE_SECONDS + 1), "stale"),
        (ask(at=4), "overtaken"),
        (ask(budget=100), None),
        (ask(budget=100.01), "budget_too_high"),
        (ask(budget=float("nan")), "budget_too_high"),
        (ask(budget=5), "budget_spent"),
        (ask(budget=0), "budget_spent"),
    ],
)
def test_every_guard_holds_for_every_door_and_for_approvals_too(door, kind, intent, refusal):
    state = state_after(e.StopNoted(moment=e.Moment(at=5)), *HOLDING)
    fields = vars(intent) | {"message": intent.message.model_copy(update={"door": door})}

    verdict = admit(state, Ask(**fields) if kind is Ask else approve(state, **fields))

    assert verdict.refusal == refusal
    assert bool(verdict.events) == (refusal is None)


def test_a_comment_with_no_mention_answers_a_question():
    assert kinds(admit(state_after(*WORKING, QUESTION), ask(is_unaddressed=True))) == [e.UserMessage]


def test_a_request_brings_the_configuration_only_if_that_has_changed():
    state = state_after(*ANSWERED)
    renamed = CONFIGURED.model_copy(update={"grant": CONFIGURED.grant.model_copy(update={"branch": "another"})})
    changed = renamed.model_copy(update={"instructions": "Be brief."})

    assert kinds(admit(state, ask(configured=renamed))) == [e.UserMessage]
    configured, _ = admit(state, ask(configured=changed)).events
    assert configured.grant.branch == CONFIGURED.grant.branch


STOPPED = e.UserInterrupt(reason="ann asked", moment=e.Moment(at=11))
CLOSED = e.PullChanged(pull=pull(state="closed"))
STOPS = {
    "queued": ([message()], stop(), None),
    "running": (WORKING, stop(), None),
    "parked": ([*WORKING, e.StatusRescheduled(until=0, reason="")], stop(), None),
    "holding": (HOLDING, stop(), None),
    "with a plan": (PLANNED, stop(), None),
    "asking": ([*WORKING, QUESTION, ended("requires_action")], stop(), None),
    "with a server left running": ([*WORKING, e.ProcessesLeft(hand="a", are_running=True), ended()], stop(), None),
    "watching its pull request": (DELIVERED, stop(), None),
    "asked again after a stop, while the worker is full": ([message(), STOPPED, message(12)], stop(), None),
    "its pull request was seen closed first": ([*DELIVERED, CLOSED], stop(closes=2), None),
    "another thread's closing, after that": ([*DELIVERED, CLOSED], stop(closes=1), "not_running"),
    "answered": (ANSWERED, stop(), "not_running"),
    "already stopped": ([*WORKING, STOPPED], stop(), "not_running"),
    "older than the request": (WORKING, stop(at=9), "asked_since"),
    "older than a request that is done": (ANSWERED, stop(at=9), "not_running"),
    "by an outsider": (WORKING, stop(may_instruct=False), "not_allowed"),
    "the closing that a merge brings": (WORKING, stop(merged_at=20), "merged"),
    "a closing after a request that followed the merge": (WORKING, stop(merged_at=9), None),
}


@pytest.mark.parametrize("case", STOPS)
def test_a_stop(case):
    events, intent, refusal = STOPS[case]
    logged = {None: [e.UserInterrupt], "not_running": [e.StopNoted], "asked_since": [e.StopNoted]}

    verdict = admit(state_after(*events), intent)

    assert verdict.refusal == refusal
    assert kinds(verdict) == logged.get(refusal, [])


def test_a_second_stop_in_the_same_second_does_not_let_an_older_comment_through():
    by_comment, by_closing = on_the_forge(20, heard=1, comment=8), on_the_forge(20, heard=2)
    state = state_after(e.StopNoted(moment=by_comment), e.StopNoted(moment=by_closing))
    late = message(moment=on_the_forge(20, heard=3, comment=7))

    assert admit(state, Ask(message=late, access=ACCESS)).refusal == "overtaken"


def test_news_that_comes_just_after_a_stop_does_not_undo_it():
    news = [e.SystemMessage(text="The approved push failed."), e.Woken()]
    log = MemoryLog(*DELIVERED, STOPPED, RUNNING, ended("stopped"), *news, RUNNING)
    assert not log.state.needs_agent

    log.append(ended())

    assert log.state.stop_reason == "stopped"


def test_a_push_that_a_stop_refused_is_not_held_against_the_next_request():
    refused = e.PushRefused(reason="this session has been stopped")
    assert waits(*WORKING, STOPPED, message(12), refused, ended("stopped"), RUNNING, ended()) == []


APPROVALS = {
    "a held push needs no model": (HOLDING, {}, [e.PushApproved]),
    "further words reach the agent": (HOLDING, {"has_more_words": True}, [e.PushApproved, e.UserMessage]),
    "a held call": ([*WORKING, CALL, ended("requires_action")], {}, [e.UserMessage]),
    "a call and a push": ([*WORKING, CALL, HELD, ended("requires_action")], {}, [e.PushApproved, e.UserMessage]),
    "a hold outlasts a question about it": ([*HOLDING, message(11), RUNNING], {}, [e.PushApproved]),
    "a plan": (PLANNED, {}, [e.UserMessage]),
    "a plan comes before a hold": ([*HOLDING, *PLANNED], {}, [e.UserMessage]),
    "a merge": ([*DELIVERED, e.PullChanged(pull=pull(waiting_for="leave_to_merge"))], {}, [e.UserMessage]),
    "what was not shown": (HOLDING, {"seen": frozenset(["hold/1"])}, "not_shown_yet"),
    "nothing": (ANSWERED, {}, "nothing_to_approve"),
    "a hold whose turn goes on": ([*WORKING, HELD], {}, "nothing_to_approve"),
    "a hold that was stopped": ([*HOLDING, STOPPED], {}, "nothing_to_approve"),
    "a plan that failed": ([*PLANNING, ended("error")], {}, "nothing_to_approve"),
    "a plan that became a question": ([*PLANNING, QUESTION, ended("requires_action")], {}, "nothing_to_approve"),
    "a plan that is being revised": ([*PLANNED, message(11)], {}, "nothing_to_approve"),
}


@pytest.mark.parametrize("case", APPROVALS)
def test_an_approval_of(case):
    events, details, expected = APPROVALS[case]
    state = state_after(*events)

    verdict = admit(state, approve(state, **details))

    assert (verdict.refusal or kinds(verdict)) == expected


def test_a_hold_asks_for_nothing_while_a_plan_does_and_then_is_the_same_wait():
    before = waits_of(state_after(*HOLDING))
    assert waits(*HOLDING, *PLANNED) == ["plan"]
    assert waits_of(state_after(*HOLDING, *PLANNED, message(approves_plan=True))) == before


def test_an_earlier_push_that_is_logged_late_leaves_a_hold_standing():
    log = MemoryLog(*HOLDING, clock=lambda: 50)

    log.append(pushed("earlier", time=40))
    assert NAME in log.state.held

    log.append(pushed("later, when holds are turned off", time=60))
    assert not log.state.held
