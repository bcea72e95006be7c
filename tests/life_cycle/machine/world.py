"""The parts of the model, and the ways to let them run."""

import re
from itertools import count

from cowhand.session.waits import to_approve
from tests.life_cycle.machine.bot import Mirror, Reconciler
from tests.life_cycle.machine.doors import Doors
from tests.life_cycle.machine.forge import Clock, Forge
from tests.life_cycle.machine.truth import DIRECT_DOORS, Act, Truth
from tests.life_cycle.machine.worker import Worker
from tests.life_cycle.samples import ISSUE, MemoryLog

MOST_ROUNDS = 1000
NAMES = re.compile(r"\b[a-z]{3}\d{4}\b")  # as `Truth.name` makes them


class World:
    def __init__(self, skew, error, holds_pushes, habit, usual_result):
        self.clock = Clock(skew, error)
        self.forge = Forge(self.clock)
        self.truth = Truth(clocks_agree=error == 0, holds_pushes=holds_pushes)
        self.log = MemoryLog(clock=self.clock)
        self.doors = Doors(self.log, self.forge, self.truth)
        self.worker = Worker(self.log, self.forge, self.truth, habit)
        self.reconciler = Reconciler(self.log, self.forge, self.truth)
        self.mirror = Mirror(self.log, self.forge, self.reconciler.ask_for_look)
        self.usual_result = usual_result  # of the tests, on a commit for which no rule has given one
        self._order = count()

    def act(self, kind, door, sender, on_the_pull_request=False, **details):
        is_on_it = self.forge.pulls and (on_the_pull_request or door == "review")
        if kind == "approve":
            details |= self._on_the_page() if door in DIRECT_DOORS else self._in_the_threads()
        return Act(
            kind=kind,
            door=door,
            sender=sender,
            order=next(self._order),
            second=self.clock.forge_second,
            thread=self.forge.pulls[-1].number if is_on_it else ISSUE,
            comment=next(self.forge.ids) if door == "comment" else None,
            **details,
        )

    def _in_the_threads(self):
        return {"saw": frozenset(name for post in self.forge.posts.values() for name in NAMES.findall(post.body))}

    def _on_the_page(self):
        wait = to_approve(self.log.state)
        if wait is None:
            return {}
        shown = {"plan": {self.truth.plan}, "hold": self.truth.held, "merge": set()}[wait.kind]
        return {"saw": frozenset(shown - {None}), "page": wait.key}

    def run(self, rounds=MOST_ROUNDS):
        """Lets Cowhand work, while no time passes and nothing late arrives. Returns whether it ran out of work."""
        for _ in range(rounds):
            steps = [self.worker.step(), self.worker.step(), self._run_the_tests(), self.reconciler.step()]
            is_busy = any(steps)
            is_busy |= self.mirror.step() if not is_busy else False
            while self.mirror.write_a_comment():
                is_busy = True
            if not is_busy:
                return True
        return False

    def _run_the_tests(self):
        forge = self.forge
        if not forge.open_pull or not self.usual_result or "tests" in forge.checks.get(forge.tip, {}):
            return False
        forge.report(forge.tip, "tests", self.usual_result)
        self.reconciler.ask_for_look()
        return True

    def come_to_rest(self):
        """All that is late arrives, a poll makes up for lost webhooks, and time passes. Returns whether that ends."""
        self.worker.is_full = False
        while self.doors.step() or self.worker.log_a_landing():
            pass
        self.reconciler.ask_for_look()
        pause = 1
        for _ in range(MOST_ROUNDS // 10):
            if not self.run():
                return False
            if self.worker.log_a_landing():
                continue
            if self.reconciler.due_at is None:
                return True
            self.clock.now = self.reconciler.due_at + pause
            pause = min(pause * 30, 86400)  # a check that hangs is looked at for a day
        return False
