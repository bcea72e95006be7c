"""What must hold. Each is judged by what really happened and what the forge shows, never by the session's state."""

import re
from collections import Counter

from tests.life_cycle.machine.doors import MAX_BUDGET, SPENT
from tests.life_cycle.machine.truth import OUTSIDER, WRITERS
from tests.life_cycle.machine.world import NAMES

TWO_DAYS = 2 * 86400
STUCK = {"checks", "conflict", "merge"}


# At every step


def nothing_older_than_a_stop_runs(truth):
    for deed in truth.deeds:
        assert not deed.was_stopped, f"after a stop, Cowhand went on to {deed.what}"
    for request in truth.requests:
        for stop in request.earlier_stops:
            is_overtaken = stop.act.kind == "stop" and truth.is_known_to_precede(request, stop)
            assert not is_overtaken, f"{request.act} ran, though it is older than {stop.act}"


def old_news_stops_nothing(truth):
    for stop in [each for each in truth.stops if each.was_obeyed]:
        assert stop.act.kind != "merge", "a merge stopped the work"
        for request in stop.earlier_requests:
            assert request.act.second <= stop.act.second + 2, f"{stop.act} stopped the later {request.act}"


def all_doors_agree(truth):
    """What comes of an act depends on who asked for what, and when. The door is not looked at."""
    for arrival in truth.arrivals:
        act = arrival.act
        if act.kind in ("stop", "merge"):
            assert not (arrival.was_obeyed and act.sender == OUTSIDER), f"{act} was obeyed"
            continue
        is_affordable = act.dollars is None or SPENT < act.dollars <= MAX_BUDGET
        if act.sender not in WRITERS or not is_affordable or arrival.age > TWO_DAYS:
            assert not arrival.was_obeyed, f"{act} was obeyed"
        elif act.kind in ("ask", "plan", "budget"):
            follows_every_stop = all(truth.is_known_to_precede(stop, arrival) for stop in arrival.earlier_stops)
            assert arrival.was_obeyed or not follows_every_stop, f"{act} was refused"


def nothing_red_is_marked_ready(truth):
    for deed in truth.deeds:
        assert not deed.known_red, f"it was marked ready with {deed.known_red} red"


def nothing_unapproved_is_pushed(truth):
    assert not any(deed.lacked_approval for deed in truth.deeds), "a push had no approval from somebody who had seen it"


# At rest


def it_comes_to_rest(world):
    assert world.come_to_rest(), "it never comes to rest"


def no_work_is_dropped(truth):
    """Unless a person has been told that the turn broke down."""
    if not truth.breakdown:
        assert not truth.unanswered, "a request never reached the agent"
        assert not truth.unpushed, "an approved commit was never pushed"


def every_wait_is_announced(truth, forge):
    for kind, names in truth.needs().items():
        calls = [post for post in _calls_to_act(forge) if _kind(post) == kind]
        assert len(calls) == 1, f"the {kind} {names} has {len(calls)} notices"
        assert names <= set(NAMES.findall(calls[0].body)), f"the notice does not show {names}: {calls[0].body}"
    if forge.open_pull and not (truth.is_stopped or truth.is_planning) and truth.needs().keys() <= {"blocked"}:
        found = [_kind(post) for post in _calls_to_act(forge) if post.thread == forge.open_pull.number]
        expected = _obstacles(truth, forge) or {"ready"}
        assert len(expected.intersection(found)) == 1, f"the pull request needs one of {expected}, and has {found}"


def no_wait_is_announced_twice(forge):
    subjects = Counter()
    for post in _notices(forge):
        assert _mentions_somebody(post.first_body), f"this notified nobody: {post.first_body}"
        if _kind(post) == "ready":
            subjects["ready", post.thread] += 1
        elif _kind(post) == "hold":
            subjects["hold", *re.findall(r"\b(?:com|cal)\d{4}\b", post.first_body)] += 1
        elif _kind(post) not in STUCK:  # a pull request is stuck anew after each further try
            subjects[_kind(post), *NAMES.findall(post.first_body)] += 1
    assert max(subjects.values(), default=1) == 1, f"announced more than once: {subjects.most_common(1)}"


def no_outdated_call_to_act_is_left(truth, forge):
    standing = set(truth.needs())
    if pull := forge.open_pull:
        if not truth.is_stopped:
            standing |= _obstacles(truth, forge)
        if pull.state == "ready" and not truth.red_checks(forge, pull.head):
            standing.add("ready")
    kinds = Counter(map(_kind, _calls_to_act(forge)))
    for kind, number in kinds.items():
        assert kind in standing and number == 1, f"{number} notices of a {kind} are left, and {standing} stand"

    may_be_said = {
        "**Queued": False,
        "**Working": False,
        "**Waiting.": False,
        "**Repairing": False,
        "**Waiting for checks": False,
        "**Paused** for an answer": "question" in standing,
        "**Paused** until a writer approves": standing & {"plan", "hold"},
        "**Waiting for approval": "merge" in standing,
        "**Needs a person": standing & STUCK,
        "to go on, comment `/cowhand retry`": truth.is_stopped,
        "I have stopped trying": standing & STUCK,
    }
    for post in [each for each in forge.posts.values() if "/status/" in each.key]:
        for words, is_true in may_be_said.items():
            assert is_true or words not in post.body, f"a status is out of date: {post.body}"
        assert not ("**Ready for review" in post.body and "Failing:" in post.body), post.body


def what_asks_for_approval_can_be_approved(world):
    if any("`/cowhand approve`" in post.body for post in _calls_to_act(world.forge)):
        world.clock.now += 2  # to read it
        assert world.doors.would_take(world.act("approve", "comment", WRITERS[0])), "the approval would be refused"


def _obstacles(truth, forge):
    """The kinds of notice that would be true of the open pull request."""
    kinds = set()
    if forge.has_conflicts:
        kinds |= {"conflict", "merge"}
    if truth.red_checks(forge, forge.tip) or "pending" in forge.checks.get(forge.tip, {}).values():
        kinds.add("checks")
    return kinds


def _notices(forge):
    return [post for post in forge.posts.values() if "/notice/" in post.key]


def _calls_to_act(forge):
    """A notice mentions somebody for as long as it asks for something."""
    return [post for post in _notices(forge) if _mentions_somebody(post.body)]


def _mentions_somebody(body):
    return any(f"@{login}" in body for login in WRITERS)


def _kind(notice):
    return notice.key.split("/")[2]
