"""When unpushed work may be given up."""

import pytest

from cowhand import events as e
from cowhand.session.admit import admit
from cowhand.session.intents import Stop
from cowhand.store.closed_work import is_closed
from tests.life_cycle.samples import ISSUE, RUNNING, ended, message, pull, pushed, state_after

BEGUN = (message(), RUNNING)
DELIVERED = (*BEGUN, pushed(), e.PullChanged(pull=pull()), ended())
FOLLOWED_UP = (*DELIVERED, message(at=20), RUNNING)
MERGED = e.PullChanged(pull=pull(state="merged"))
ASKED = (e.QuestionAsked(question="Which?"), ended("requires_action"))


def after_closing_the_issue(*events):
    stop = Stop(reason="closed", moment=e.Moment(at=100), closes=ISSUE)
    logged = admit(state_after(*events), stop).events
    ending = [RUNNING, ended("stopped")] if isinstance(logged[0], e.UserInterrupt) else []
    return (*events, *logged, *ending)


@pytest.mark.parametrize("ending", [ASKED, [ended("error")], [ended("budget_reached")]])
def test_a_merge_does_not_close_a_follow_up_that_waits_for_a_person(ending):
    assert is_closed(state_after(*FOLLOWED_UP, ended(), MERGED))
    assert not is_closed(state_after(*FOLLOWED_UP, *ending, MERGED))


@pytest.mark.parametrize("ending", [ASKED, [ended("error")], [ended()]])
def test_closing_an_issue_closes_work_with_no_pull_request_until_it_is_asked_for_again(ending):
    assert not is_closed(state_after(*BEGUN, *ending))
    closed = after_closing_the_issue(*BEGUN, *ending)
    assert is_closed(state_after(*closed))
    assert not is_closed(state_after(*closed, message(at=200), RUNNING, ended()))


def test_closing_an_issue_leaves_its_open_pull_requests_work():
    assert not is_closed(state_after(*after_closing_the_issue(*DELIVERED)))
