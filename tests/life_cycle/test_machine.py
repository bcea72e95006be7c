"""The invariants hold, and the machine notices when a guard is taken out. machine/__init__.py describes it."""

import inspect
import textwrap
from collections import namedtuple

import pytest

from bot.reconcile import decide, notices
from cowhand.session import admit, waits
from cowhand.session.state import State
from tests.life_cycle.machine import invariants
from tests.life_cycle.machine.running import run

Guard = namedtuple("Guard", ["function", "text", "instead", "invariant"])
GUARDS = {
    "overtaken by a stop": Guard(
        admit._against_request, "state.was_stopped_after(message.moment)", "False", "nothing_older_than_a_stop_runs"
    ),
    "a stop that comes late": Guard(
        admit._admit_stop, "state.was_asked_after(stop.moment)", "False", "old_news_stops_nothing"
    ),
    "would_leak": Guard(admit._against_request, "access.would_leak", "False", "all_doors_agree"),
    "the approval's wait key": Guard(
        admit._against_approval, "wait.key in approve.seen", "True", "nothing_unapproved_is_pushed"
    ),
    "no push while planning": Guard(State.why_no_push, "if self.planning", "if False", "nothing_unapproved_is_pushed"),
    "failed checks before ready": Guard(
        decide.decide, 'check.outcome == "failed"', "False", "nothing_red_is_marked_ready"
    ),
    "at most three repairs": Guard(decide._repair, "state.repairs >= MOST_REPAIRS", "False", "it_comes_to_rest"),
    "announce once": Guard(
        waits._left_by_turns, "position=max(holds)", "position=last_turn_ended", "no_wait_is_announced_twice"
    ),
    "announce at all": Guard(notices.new_notices, "wait not in announced", "False", "every_wait_is_announced"),
    "reword what is over": Guard(
        notices.ended_notices, "notice.wait not in standing", "False", "no_outdated_call_to_act_is_left"
    ),
}


def take_out(guard, monkeypatch):
    """Compiles the function again without its guard, and swaps its code, so that every importer has it."""
    function = guard.function
    source = textwrap.dedent(inspect.getsource(function))
    assert source.count(guard.text) == 1, f"{function.__name__} no longer has this guard as it is written here"
    compiled = {}
    exec(source.replace(guard.text, guard.instead), function.__globals__, compiled)
    monkeypatch.setattr(function, "__code__", compiled[function.__name__].__code__)


def judge_only_by(invariant, monkeypatch):
    """Coming to rest is kept, since the invariants that follow it depend on it."""
    for name, function in inspect.getmembers(invariants, inspect.isfunction):
        if (
            function.__module__ == invariants.__name__
            and name[0] != "_"
            and name not in (invariant, "it_comes_to_rest")
        ):
            monkeypatch.setattr(invariants, name, lambda *_: None)


def test_the_invariants_hold():
    assert run(histories=400, seed=0) >= 400


@pytest.mark.parametrize("name", GUARDS)
def test_the_machine_fails_without(name, monkeypatch):
    guard = GUARDS[name]
    take_out(guard, monkeypatch)
    judge_only_by(guard.invariant, monkeypatch)

    with pytest.raises(AssertionError) as failure:
        run(histories=3000, seed=0, shrink=False)  # it ends at the first history that fails

    assert failure.traceback[-1].name == guard.invariant
