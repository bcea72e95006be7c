"""What can happen next. Most rules end by letting Cowhand run for a while, which may be not at all."""

import sys

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.life_cycle.machine import invariants
from tests.life_cycle.machine.forge import CHECKS
from tests.life_cycle.machine.truth import OUTSIDER, UNCLEARED, WRITERS
from tests.life_cycle.machine.worker import MOVES
from tests.life_cycle.machine.world import MOST_ROUNDS, World


def one_of(*values):
    """A value that is listed more than once is likelier. A failing history shrinks towards the first."""
    return st.sampled_from(values)


SENDERS = one_of(*WRITERS * 4, OUTSIDER, UNCLEARED)
FATES = one_of("at once", "at once", "at once", "late", "slow", "twice", "lost")
ROUNDS = one_of(0, 0, 1, 2, 3, MOST_ROUNDS, MOST_ROUNDS)
RESULTS = one_of("passed", "failed", "pending")
WHICH = st.integers(0, 3)
REQUESTS = one_of(
    *[("ask", door) for door in ("comment", "comment", "review", "label", "dashboard", "api")],
    ("answer", "comment"),
    ("plan", "comment"),
    ("plan", "review"),
)


def has_an_open_pull_request(machine):
    return machine.world.forge.open_pull


class LifeCycle(RuleBasedStateMachine):
    world = None

    @initialize(
        skew=one_of(0, 300.5, -300.25),
        error=one_of(0, 0, 0.9, -0.9),
        holds_pushes=st.booleans(),
        habit=one_of("deliver", "deliver", "answer"),
        usual_result=one_of("passed", "failed", "pending", None),
        first_move=one_of(*["deliver"] * 8, *MOVES),
        rounds=one_of(0, 2, MOST_ROUNDS, MOST_ROUNDS),
    )
    def somebody_labels_an_issue(self, first_move, rounds, **circumstances):
        self.world = world = World(**circumstances)
        world.worker.moves.append(first_move)
        world.doors.send(world.act("ask", "label", WRITERS[0]), "at once")
        world.run(rounds)

    def send(self, act, fate, rounds):
        self.world.doors.send(act, fate)
        self.world.run(rounds)

    def hint(self, is_heard, rounds):
        if is_heard:
            self.world.reconciler.ask_for_look()
        self.world.run(rounds)

    # People

    @rule(request=REQUESTS, sender=SENDERS, on_pull=st.booleans(), move=one_of(*MOVES), fate=FATES, rounds=ROUNDS)
    def somebody_asks(self, request, sender, on_pull, move, fate, rounds):
        self.world.worker.moves = [move]
        self.send(self.world.act(*request, sender, on_pull, words="Please go on."), fate, rounds)

    @rule(door=one_of("comment", "dashboard", "api"), dollars=one_of(20, 5, 1000), fate=FATES, rounds=ROUNDS)
    def somebody_sets_a_budget(self, door, dollars, fate, rounds):
        self.send(self.world.act("budget", door, WRITERS[1], dollars=dollars), fate, rounds)

    @rule(
        door=one_of("comment", "dashboard"), sender=SENDERS, words=one_of("", "", "Thanks."), fate=FATES, rounds=ROUNDS
    )
    def somebody_approves(self, door, sender, words, fate, rounds):
        self.send(self.world.act("approve", door, sender, words=words), fate, rounds)

    @precondition(lambda machine: machine.world.truth.held or machine.world.truth.plan)
    @rule(door=one_of("comment", "dashboard"), fate=one_of("at once", "late", "late", "slow"), rounds=ROUNDS)
    def a_writer_approves_what_waits(self, door, fate, rounds):
        """The rule above seldom finds anything waiting."""
        self.send(self.world.act("approve", door, WRITERS[0]), fate, rounds)

    @rule(
        door=one_of("comment", "review", "label", "closing", "dashboard", "api"),
        sender=SENDERS,
        fate=FATES,
        rounds=ROUNDS,
    )
    def somebody_stops_it(self, door, sender, fate, rounds):
        self.send(self.world.act("stop", door, sender), fate, rounds)

    @precondition(has_an_open_pull_request)
    @rule(how=one_of("merged", "closed"), fate=FATES, rounds=ROUNDS)
    def somebody_ends_the_pull_request(self, how, fate, rounds):
        world = self.world
        if how == "merged":
            world.forge.change_pull(state=how, merged_at=world.clock.forge_second)
            act = world.act("merge", "closing", WRITERS[0])
        else:
            world.forge.change_pull(state=how)
            act = world.act("stop", "closing", WRITERS[0], on_the_pull_request=True)
        world.forge.has_conflicts = False
        world.reconciler.ask_for_look()
        self.send(act, fate, rounds)

    @precondition(has_an_open_pull_request)
    @rule(is_heard=st.booleans(), rounds=ROUNDS)
    def somebody_pushes(self, is_heard, rounds):
        self.world.forge.push(self.world.truth.name("theirs"))
        self.world.forge.has_conflicts = False
        self.hint(is_heard, rounds)

    # The forge

    @precondition(has_an_open_pull_request)
    @rule(check=one_of(*CHECKS), result=RESULTS, is_heard=one_of(True, True, False), rounds=ROUNDS)
    def a_check_reports(self, check, result, is_heard, rounds):
        self.world.forge.report(self.world.forge.tip, check, result)
        self.hint(is_heard, rounds)

    @rule(
        check=one_of(*CHECKS),
        result=one_of("failed", "failed", "passed", "pending"),
        is_the_task=one_of(False, False, True),
    )
    def a_check_reports_on_the_base(self, check, result, is_the_task):
        world = self.world
        world.forge.report(world.forge.base[-1], check, result)
        if is_the_task:
            words = f"Fix the failing `{CHECKS[check].workflow or CHECKS[check].name}` check."
            world.doors.send(world.act("ask", "comment", WRITERS[0], words=words, asks_to_mend=check), "at once")

    @precondition(has_an_open_pull_request)
    @rule(conflicts=one_of(True, True, False), is_approved=st.booleans(), is_heard=st.booleans(), rounds=ROUNDS)
    def the_base_moves(self, conflicts, is_approved, is_heard, rounds):
        forge = self.world.forge
        forge.base.append(self.world.truth.name("base"))
        forge.has_conflicts = conflicts
        forge.is_approved = is_approved
        self.hint(is_heard, rounds)

    @rule(trouble=one_of("before", "after", "slow", "wants a review"))
    def the_forge_makes_trouble(self, trouble):
        forge = self.world.forge
        if trouble == "slow":
            forge.is_slow = True
        elif trouble == "wants a review":
            forge.wants_a_review = True
        else:
            forge.outages.append(trouble)

    # Cowhand's own parts, and time

    @precondition(lambda machine: machine.world.doors.on_their_way)
    @rule(which=WHICH, rounds=ROUNDS)
    def something_late_arrives(self, which, rounds):
        self.world.doors.step(which)
        self.world.run(rounds)

    @rule(part=one_of("worker", "reconciler", "mirror", "outbox", "landing"), steps=st.integers(1, 6))
    def one_part_runs_alone(self, part, steps):
        world = self.world
        step = {
            "worker": world.worker.step,
            "reconciler": world.reconciler.step,
            "mirror": world.mirror.step,
            "outbox": lambda: world.mirror.write_a_comment(steps),
            "landing": world.worker.log_a_landing,
        }[part]
        for _ in range(steps):
            step()

    @rule(trouble=one_of("crashes", "fills up", "has room"))
    def the_worker(self, trouble):
        if trouble == "crashes":
            self.world.worker.crash()
        else:
            self.world.worker.is_full = trouble == "fills up"

    @rule(seconds=one_of(0.4, 1, 1, 3, 200, 3 * 86400), rounds=ROUNDS)
    def time_passes(self, seconds, rounds):
        self.world.clock.now += seconds
        self.world.run(rounds)

    @rule()
    def everything_comes_to_rest(self):
        world = self.world
        invariants.it_comes_to_rest(world)
        self.what_always_holds()
        invariants.no_work_is_dropped(world.truth)
        invariants.no_wait_is_announced_twice(world.forge)
        invariants.every_wait_is_announced(world.truth, world.forge)
        invariants.no_outdated_call_to_act_is_left(world.truth, world.forge)
        invariants.what_asks_for_approval_can_be_approved(world)

    @invariant()
    def what_always_holds(self):
        truth = self.world.truth
        invariants.nothing_older_than_a_stop_runs(truth)
        invariants.old_news_stops_nothing(truth)
        invariants.all_doors_agree(truth)
        invariants.nothing_red_is_marked_ready(truth)
        invariants.nothing_unapproved_is_pushed(truth)

    def ends_at_rest(self):
        self.everything_comes_to_rest()

    def teardown(self):
        was_cut_short = sys.exception() is not None  # by a broken invariant, or by Hypothesis
        if self.world and not was_cut_short:
            self.ends_at_rest()
