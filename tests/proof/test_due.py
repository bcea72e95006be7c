"""When a turn owes a proof or a second opinion, and what becomes of an outcome."""

import pytest
from pydantic import ValidationError

from bot.web.api.incoming import Sent
from cowhand import events as e
from cowhand.config.repository import Config
from cowhand.session.due import is_opinion_due, is_proof_due
from tests.life_cycle.samples import CONFIGURED, NAME, RUNNING, message, pull, pushed, state_after
from tests.life_cycle.test_decide import OPENED
from tests.proof.test_showing import GOOD, RED

STOP = e.UserInterrupt(reason="ann asked")
ASKED = e.OpinionAsked(child="child", commit="abc")
OUTCOME = message(outcome=e.Outcome(rubric="It is 42.", max_iterations=2))


def configured(**keys):
    return CONFIGURED.model_copy(update={"config": Config(**keys)})


def given(commit, result="needs_revision", **more):
    return e.OpinionGiven(child="child", commit=commit, asked=1, result=result, **more)


def test_a_commit_gets_one_proof_unless_a_person_asks_again_after_a_bad_one():
    due = [[], [GOOD, pushed("next")], [RED, message()]]
    not_due = [[GOOD], [RED], [GOOD, message()], [configured(proof=False)], [e.PullChanged(pull=pull(state="merged"))]]
    assert all(is_proof_due(state_after(*OPENED, *events)) for events in due)
    assert not any(is_proof_due(state_after(*OPENED, *events)) for events in not_due)
    assert not is_proof_due(state_after(message(), RUNNING))


TWO_ROUNDS = [given("abc"), pushed("b"), given("b"), pushed("c")]
SELF_REVIEWS = {
    "a new pull request": ([], True),
    "one that could not be a draft": ([e.PullChanged(pull=pull(state="ready", was_ready=True))], True),
    "by default": ([configured()], False),
    "while one is awaited": ([ASKED], False),
    "new instructions overtake it": ([ASKED, message()], True),
    "nothing was pushed since": ([given("abc")], False),
    "a second round": ([given("abc"), pushed("b")], True),
    "a third": (TWO_ROUNDS, False),
    "a third, after an approval": ([*TWO_ROUNDS, message(gives_instructions=False)], False),
    "a third, for a new request": ([*TWO_ROUNDS, message()], True),
    "a red proof": ([RED], False),
    "out of draft": ([e.PullReady(repository=NAME, number=2), pushed("b")], False),
    "somebody else's": ([e.PullChanged(pull=pull(own=False))], False),
    "stopped": ([ASKED, STOP], False),
}


@pytest.mark.parametrize("case", SELF_REVIEWS)
def test_when_a_self_review_is_due(case):
    events, expected = SELF_REVIEWS[case]
    assert is_opinion_due(state_after(configured(self_review=True), *OPENED, *events)) == expected


def test_an_outcome_is_graded_with_nothing_pushed_until_it_ends():
    def standing(*events):
        state = state_after(OUTCOME, RUNNING, *events)
        return [each.result for each in state.opinions.evaluations], is_opinion_due(state)

    assert standing() == standing(given(None, outcome=3)) == standing(message()) == (["running"], True)
    assert standing(given(None, "satisfied", outcome=3)) == (["satisfied"], False)
    assert standing(ASKED, STOP, message()) == (["interrupted"], False)
    assert standing(OUTCOME, given(None, "satisfied", outcome=3)) == (["interrupted", "running"], True)
    assert not state_after(OUTCOME).opinions.is_last_round
    assert state_after(OUTCOME, given(None, outcome=3)).opinions.is_last_round


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"rubric": None}, "rubric is required"),
        ({"rubric": {"type": "text", "content": " \r\n"}}, "rubric.content"),
        ({"rubric": {"type": "file", "file_id": "f"}}, "rubric.type"),
        ({"description": " "}, "description must have"),
        ({"max_iterations": 21}, "max_iterations"),
        ({"type": "user.message"}, "description is not supported in user.message"),
    ],
)
def test_a_bad_outcome_is_refused_by_name(change, complaint):
    outcome = {"type": "user.define_outcome", "description": "Fix it.", "rubric": {"type": "text", "content": "42"}}
    with pytest.raises(ValidationError, match=complaint):
        Sent.model_validate(outcome | change)
