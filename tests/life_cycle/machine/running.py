"""Runs the machine. The same seed gives the same histories."""

from hypothesis import HealthCheck, Phase, settings
from hypothesis import seed as seeded
from hypothesis.stateful import run_state_machine_as_test

from tests.life_cycle.machine.rules import LifeCycle

MOST_STEPS = 30


def run(histories, seed, shrink=True):
    """Raises with the steps of a history that breaks an invariant. Returns how many histories reached their end."""
    finished = 0

    class Counted(LifeCycle):
        def ends_at_rest(self):
            nonlocal finished
            super().ends_at_rest()
            finished += 1

    options = settings(
        max_examples=histories,
        stateful_step_count=MOST_STEPS,
        phases=[Phase.generate, Phase.shrink] if shrink else [Phase.generate],
        report_multiple_bugs=False,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seeded(seed)(Counted), settings=options)
    return finished
