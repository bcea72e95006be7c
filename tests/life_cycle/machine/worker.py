"""A worker, its agent and the gateway. It models worker/run/turn.py, worker/hands/approved.py and bot/gateway/push.py.

A turn is a generator, and each `yield` is a point at which anything else may happen.
"""

from contextlib import suppress

from cowhand import events as e
from cowhand.session.due import is_proof_due
from tests.life_cycle.machine.forge import Outage
from tests.life_cycle.samples import NAME, REPOSITORY

MOVES = ("deliver", "answer", "ask", "push", "spoil", "resolve", "call", "give_up", "fail", "hit_the_cap", "park")


class TurnEnded(Exception):
    def __init__(self, *ending):
        self.ending = ending


class Worker:
    def __init__(self, log, forge, truth, habit):
        self.log = log
        self.forge = forge
        self.truth = truth
        self.habit = habit  # the agent's move when it has no other
        self.moves = []
        self.is_full = False
        self.landings = []  # pushes that reached the forge, and that their bot did not live to log
        self._turn = None
        self._is_unfinished = False  # it is due with no new input: its lease lapsed, or it was parked
        self._read = 0  # the last position that a turn has read
        self._answered = 0  # the last position that the agent has given its last word on
        self._last_words = None
        self._spoilt = set()  # commits that break a test
        self._calls_of_this_turn = set()

    @property
    def state(self):
        return self.log.state

    def step(self):
        is_due = self._is_unfinished or self.log.last_input > self._read
        if not self._turn and is_due and not self.is_full:
            self._turn = self._run_turn()
        if not self._turn:
            return False
        if next(self._turn, "ended"):
            self._turn = None
        return True

    def crash(self):
        self._turn = None

    def log_a_landing(self):
        if not self.landings:
            return False
        push, logged = self.landings.pop(0), self.state.pushes.get(NAME)
        if self.forge.tip == push.commit and not (logged and logged.time >= push.time):
            self._log_push(push)
        return True

    # The turn

    def _run_turn(self):
        self._is_unfinished = True
        self.log.append(e.StatusRunning(worker="model"))
        while True:
            yield
            self._read = self.log.position
            ending = yield from self._work()
            yield
            if self._end(ending):
                return

    def _work(self):
        try:
            yield from self._push_approved()
            if self.state.needs_agent:
                yield from self._run_agent()
                while (yield from self._push_approved()):
                    yield from self._run_agent()
            yield from self._prove()
            ending = [e.StatusIdle(stop_reason="requires_action" if self.state.requires_action else "end_turn")]
        except TurnEnded as ended:
            ending = ended.ending
        return [e.StatusIdle(stop_reason="stopped", detail=self.state.stopping)] if self.state.stopping else ending

    def _end(self, ending):
        """Unless unread input keeps the turn going."""
        reason = getattr(ending[-1], "stop_reason", "parked")
        if reason == "stopped":
            self._read = self.state.position_of(e.UserInterrupt)
        elif self.log.last_input > self._read:
            return False
        self.log.append(*ending)
        self._is_unfinished = reason == "parked"
        if reason != "parked":
            self._calls_of_this_turn = set()
            self._tell_the_truth(reason, ending)
        return True

    def _tell_the_truth(self, reason, ending):
        truth = self.truth
        if reason == "error":
            truth.breakdown = "failure", ending[0].message
        elif reason == "budget_reached":
            truth.breakdown = "cap", ending[0].detail
        elif reason != "stopped" and truth.is_planning and not truth.question and not truth.is_stopped:
            truth.plan = self._last_words

    def _push_approved(self):
        """Returns whether it failed."""
        if self.state.stopping or not (commit := self.state.to_push.get(NAME)):
            return False
        yield
        if self.truth.unpushed == commit:
            self.truth.unpushed = None
        has_failed = not (self._push(commit) and self._want_a_pull_request())
        news = (
            e.SystemMessage(text="It failed.", summary="the approved push failed") if has_failed else e.Aside(text="")
        )
        self.log.append(e.ApprovedPushEnded(repository=NAME, commit=commit), news)
        if has_failed:
            self.truth.forget_obstacles()
        return has_failed

    def _prove(self):
        if self.state.stopping or not is_proof_due(self.state):
            return
        proof = e.Proved(repository=NAME, commit=self.state.commit_to_check)
        yield
        if proof.commit in self._spoilt:
            proof.broken = e.Names(first=["test_it"], count=1)
            self.truth.seen_broken.add(proof.commit)
        self.log.append(proof)

    def _run_agent(self):
        while not self.state.stopping:
            self._read = self.log.position
            if self.state.question or self.state.position_of(e.UserMessage, e.SystemMessage) <= self._answered:
                return
            self.truth.did("ask the model")
            self.truth.unanswered = False
            yield  # a stop that comes now is too late for the call that the model is writing
            getattr(self, self.moves.pop(0) if self.moves else self.habit)()
            yield

    # The agent's moves

    def answer(self):
        self._last_words = self.truth.name("words")
        content = [{"type": "text", "text": self._last_words}]
        self.log.append(e.AgentMessage(content=content, stop_reason="end_turn", read=self._read))
        self._answered = self._read

    def push(self):
        self.log.append(e.ToolUse(id="", name="bash", input={"command": "git push"}))
        return self._push(self.truth.name("commit"))

    def deliver(self):
        if self.push():
            self._want_a_pull_request()
        self.answer()

    def spoil(self):
        """Delivers a commit that breaks a test."""
        tip = self.forge.tip
        self.deliver()
        self._spoilt |= {self.forge.tip} - {tip}

    def resolve(self):
        if self.push():
            self.forge.has_conflicts = False
        self.answer()

    def ask(self):
        if self.state.position_of(e.UserMessage) > self._read:  # it has to read the new message first
            return
        question = self.truth.name("question")
        self.log.append(e.QuestionAsked(question=question))
        if not self._is_being_stopped:
            self.truth.question = question

    def call(self):
        """Of a tool that needs approval."""
        name = self.truth.name("call")
        self.log.append(e.CallHeld(digest=name, tool="tracker/create", input={"name": name}))
        if not self._is_being_stopped:
            self._calls_of_this_turn.add(name)
            self.truth.held_calls = self.truth.held_calls & self._calls_of_this_turn | {name}
        self.answer()

    def give_up(self):
        """After a push that is refused."""
        reason = self.truth.name("refusal")
        self.log.append(e.PushRefused(reason=reason), e.WorkLeft())
        if not self._is_being_stopped:
            self.truth.refusal = reason
        self.answer()

    def fail(self):
        error = e.SessionError(layer="model", message=self.truth.name("failure"), next_step="Retry.")
        raise TurnEnded(error, e.StatusIdle(stop_reason="error"))

    def hit_the_cap(self):
        raise TurnEnded(e.StatusIdle(stop_reason="budget_reached", detail=self.truth.name("cap")))

    def park(self):
        raise TurnEnded(e.StatusRescheduled(until=0, reason="The model is overloaded."))

    @property
    def _is_being_stopped(self):
        return any(isinstance(event, e.UserInterrupt) for event in self.log.events[self._read :])

    # The gateway

    def _push(self, commit):
        """Returns whether the agent is told that it went through."""
        state, truth = self.state, self.truth
        if why := state.why_no_push(REPOSITORY):
            self.log.append(e.PushRefused(reason=why))
            return False
        if truth.holds_pushes and commit not in state.approved:
            self.log.append(e.PushHeld(repository=NAME, commit=commit, diff="+42"))
            truth.held_commit = commit
            truth.refusal = None
            return False
        push = e.Push(repository=NAME, commit=commit, time=self.log.clock(), forge_time=self.forge.clock.forge_second)

        def forward():
            truth.did(
                "push", lacked_approval=truth.is_planning or (truth.holds_pushes and commit not in truth.approved)
            )
            self.forge.push(commit)
            self.landings.append(push)

        with suppress(Outage):
            self.forge.write(forward)
            self._log_push(self.landings.pop())
            return True
        return False

    def _log_push(self, push):
        self.log.append(e.Pushed(push=push))
        self.truth.refusal = None

    def _want_a_pull_request(self):
        self.log.append(e.PullWanted(repository=NAME, title="Answer 42", body=""))
        return True
