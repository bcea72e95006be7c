"""What the threads are to show."""

import pytest

from bot.reconcile.report import Report, Reports
from bot.reconcile.view import MOST_HOSTS, headline, hosts_in_the_way, pull_headline
from cowhand import events as e
from tests.life_cycle.machine.bot import Mirror
from tests.life_cycle.samples import ISSUE, NAME, RUNNING, MemoryLog, ended, message, pull, pushed, state_after


def said(words):
    return e.AgentMessage(content=[{"type": "text", "text": words}], stop_reason="end_turn", read=0)


def blocked(host):
    return e.HostBlocked(host=host)


WORKING = [message(), RUNNING]
OPENED = [*WORKING, pushed(), e.PullChanged(pull=pull())]
HELD = e.PushHeld(repository=NAME, commit="abc", diff="+42")
HOLDING = [*WORKING, HELD, ended("requires_action")]
QUESTION = e.QuestionAsked(question="Tabs?")
REFUSED = e.PushRefused(reason="it is under a protected path")
STOP = e.UserInterrupt(reason="ann asked")

HEADLINES = [
    ([message()], "queued"),
    (WORKING, "working"),
    ([*WORKING, e.StatusRescheduled(until=0, reason="")], "waiting"),
    ([*WORKING, STOP], "working"),  # until the worker has really stopped
    ([*WORKING, STOP, ended("stopped")], "stopped"),
    ([message(), STOP], "stopped"),  # though the worker is full
    ([message(), STOP, message(11)], "queued"),
    ([*WORKING, said("42."), ended()], "answered"),
    ([*WORKING, ended()], "nothing"),
    ([*WORKING, said("I fixed it."), e.WorkLeft(), ended()], "nothing"),
    ([*WORKING, pushed(), ended()], "pushed"),
    ([*OPENED, ended()], "delivered"),
    ([*OPENED, ended(), message(11), RUNNING, said("Because."), ended()], "answered"),
    ([*WORKING, e.ReviewPosted(commit="abc", notes=[]), ended()], "reviewed"),
    ([*WORKING, QUESTION, ended("requires_action")], "question"),
    ([message(plan_only=True), RUNNING, said("1. Edit."), ended("requires_action")], "plan"),
    ([message(plan_only=True), RUNNING, ended("error")], "failure"),
    (HOLDING, "hold"),
    ([*HOLDING, message(11), RUNNING, said("Because."), ended("requires_action")], "hold"),
    ([*WORKING, HELD, QUESTION, ended("requires_action")], "question"),
    ([*WORKING, HELD, ended("budget_reached")], "cap"),
    ([*WORKING, REFUSED, ended()], "blocked"),
    ([*WORKING, REFUSED, pushed(), ended()], "pushed"),
    ([*OPENED, REFUSED, ended()], "delivered"),
    ([*OPENED, REFUSED, e.WorkLeft(), ended()], "blocked"),
    ([*OPENED, REFUSED, e.WorkLeft(), RUNNING, ended()], "blocked"),  # another worker has ended the turn
    ([*WORKING, blocked("api.example.com"), ended()], "blocked"),
    ([*OPENED, blocked("api.example.com"), ended()], "delivered"),
]


def reports_of(log):
    reports = Reports()
    for event in log.events:
        reports.add(event)
    return reports


@pytest.mark.parametrize(("events", "expected"), HEADLINES)
def test_the_headline(events, expected):
    log = MemoryLog(*events)
    assert headline(reports_of(log).current, log.state, is_current=True) == expected


@pytest.mark.parametrize(
    ("events", "expected"),
    [(HOLDING, "continued"), ([*WORKING, ended("error")], "continued"), ([*OPENED, ended()], "delivered")],
)
def test_the_headline_once_another_request_has_come(events, expected):
    report = reports_of(MemoryLog(*events)).current
    assert headline(report, state_after(*events, message(11), RUNNING), is_current=False) == expected


def test_a_red_pull_request_is_never_called_ready():
    ready = pull(state="ready", waiting_for=None)
    for outcome, expected in {"passed": "ready", "failed_on_base": "ready", "failed": "open"}.items():
        checked = ready.model_copy(update={"checks": [e.Check(name="build", outcome=outcome)]})
        assert pull_headline(checked, is_resting=True) == expected


@pytest.mark.parametrize(
    ("has_pushed", "words", "expected"),
    [
        (False, "I could not install it.", ["example.com", "api.example.com:8443", "[2001:db8::1]:80"]),
        (True, "Done, see [the diff].", []),
        (False, "I need example.com.", ["example.com"]),
        (True, "Untested, since `API.example.com` is blocked.", ["api.example.com:8443"]),
        (True, "I could not fetch https://example.com/data", ["example.com"]),
        (True, "See example.com.au, example.community and my-example.com", []),
    ],
)
def test_the_hosts_that_are_in_the_way(has_pushed, words, expected):
    hosts = map(blocked, ["example.com", "api.example.com:8443", "[2001:db8::1]:80"])
    state = state_after(*(OPENED if has_pushed else WORKING), *hosts)
    assert hosts_in_the_way(Report(answers=[words]), state) == expected


def test_only_so_many_hosts_are_listed():
    state = state_after(*WORKING, *(blocked(f"{number}.example.com") for number in range(50)))
    assert len(hosts_in_the_way(Report(), state)) == MOST_HOSTS


def comments_after(*batches, kind):
    """The mirror reads each batch of events at once."""
    log = MemoryLog()
    mirror = Mirror(log, forge=None, ask_for_look=lambda: None)
    for batch in batches:
        log.append(*batch)
        mirror.step()
    return [comment for key, comment in mirror.outbox.items() if f"/{kind}/" in key]


@pytest.mark.parametrize(
    ("request_", "thread", "mention"),
    [
        (message(11, author="bob"), ISSUE, "@bob"),
        (message(11, author="bob", thread=2), 2, "@bob"),
        (message(11, author="the API", has_account=False, door="api"), ISSUE, "@ann"),
        (e.SystemMessage(text="A check failed.", thread=2), 2, "@ann"),
    ],
)
def test_a_notice_mentions_the_requester_where_the_talk_is(request_, thread, mention):
    (notice,) = comments_after([*OPENED, ended(), request_, RUNNING, QUESTION, ended("requires_action")], kind="notice")
    assert notice.thread == thread
    assert mention in notice.body


def test_a_notice_that_is_made_late_does_not_hide_the_next_answer():
    answer = [said("Because it is 42."), ended("requires_action")]
    *_, status = comments_after([*HOLDING, message(11), RUNNING], answer, kind="status")
    assert "Because it is 42." in status.body
    assert not status.edit_only


def test_an_earlier_status_stops_asking_for_a_person_when_the_session_is_stopped():
    stuck = [*OPENED, ended(), e.PullChanged(pull=pull(waiting_for="person", obstacle="build: it was cancelled"))]
    answered = [message(11), RUNNING, said("Because."), ended()]

    assert "Needs a person" in comments_after(stuck, answered, kind="status")[0].body
    assert "Needs a person" not in comments_after(stuck, answered, [STOP], kind="status")[0].body
