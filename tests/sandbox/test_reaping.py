from hypothesis import given, settings
from hypothesis import strategies as st

from worker.sandbox.reaping import Bounds, Standing, to_remove

NOW = 1000
uses = st.sampled_from(["running", "kept", "idle", "waiting", "none"])
bounds = st.builds(Bounds, st.integers(1, 600), st.integers(0, 4), st.integers(0, 4))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(uses, st.integers(0, NOW))), bounds)
def test_what_stays_is_within_the_bounds_and_includes_all_that_is_needed(sandboxes, bounds):
    standings = [Standing(str(number), use, since) for number, (use, since) in enumerate(sandboxes)]
    removed = to_remove(standings, NOW, bounds)
    left = [each for each in standings if each not in removed]

    assert not [each for each in removed if each.use in ("running", "kept")]
    assert not [each for each in left if each.use == "none"]
    assert len([each for each in left if each.use == "waiting"]) <= bounds.waiting
    recent = [each.since for each in standings if each.use == "idle" and NOW - each.since <= bounds.idle_seconds]
    still_idle = [each.since for each in left if each.use == "idle"]
    assert sorted(still_idle, reverse=True) == sorted(recent, reverse=True)[: bounds.idle]
