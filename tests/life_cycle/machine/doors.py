"""Carries people's acts to `admit`: at once, late, twice or never. It models bot/intake/ and `submit`."""

from dataclasses import dataclass

from bot.reconcile.notices import notice_key
from cowhand import events as e
from cowhand.session.admit import admit
from cowhand.session.intents import Access, Approve, Ask, Stop
from cowhand.session.waits import to_approve
from tests.life_cycle.machine.bot import SESSION_ID
from tests.life_cycle.machine.truth import DIRECT_DOORS, OUTSIDER, UNCLEARED, Act

MAX_BUDGET = 100
SPENT = 5


@dataclass
class Delivery:
    act: Act
    intent: Ask | Stop | None = None  # once it has been heard
    heard: float = 0
    age: float = 0


class Doors:
    def __init__(self, log, forge, truth):
        self.log = log
        self.forge = forge
        self.truth = truth
        self.on_their_way = []
        self._logged = set()  # the acts whose keys are in the log

    def send(self, act, fate):
        """An act that is "slow" is heard at once, and then its door takes time to prepare it."""
        if act.door in DIRECT_DOORS and fate != "at once":  # nothing lies between the person and Cowhand
            fate = "slow"
        if fate in ("at once", "twice"):
            self._submit(self._hear(act))
        if fate in ("late", "twice"):
            self.on_their_way.append(Delivery(act))
        if fate == "slow":
            self.on_their_way.append(self._hear(act))

    def step(self, which=0):
        if not self.on_their_way:
            return False
        delivery = self.on_their_way.pop(which % len(self.on_their_way))
        self._submit(delivery if delivery.intent else self._hear(delivery.act))
        return True

    def would_take(self, act):
        return admit(self.log.state, self._hear(act).intent).refusal is None

    def _submit(self, delivery):
        act = delivery.act
        if act.order in self._logged:
            return
        verdict = admit(self.log.state, delivery.intent)
        if verdict.events:
            self._logged.add(act.order)
            self.log.append(*verdict.events)
        was_obeyed = any(isinstance(event, e.Input) for event in verdict.events)
        self.truth.arrived(act, delivery.heard, delivery.age, was_obeyed)

    def _hear(self, act):
        clock = self.forge.clock
        heard = clock()
        if act.door in DIRECT_DOORS:
            moment = e.Moment(at=clock.estimated_forge_second, heard=heard, is_direct=True)
        else:
            moment = e.Moment(at=act.second, heard=heard, comment=act.comment)
        age = clock.estimated_forge_second - moment.at
        intent = self._stop(act, moment) if act.kind in ("stop", "merge") else self._request(act, moment, age)
        return Delivery(act, intent, heard, age)

    def _stop(self, act, moment):
        return Stop(
            reason=f"{act.sender} asked",
            moment=moment,
            may_instruct=act.sender != OUTSIDER,
            closes=act.thread if act.door == "closing" else None,
            merged_at=act.second if act.kind == "merge" else None,
        )

    def _request(self, act, moment, age):
        is_direct = act.door in DIRECT_DOORS
        message = e.UserMessage(
            author="the API" if act.door == "api" else act.sender,
            has_account=act.door != "api",
            door=act.door if is_direct else "thread",
            moment=moment,
            thread=self.log.state.current_thread if is_direct else act.thread,
            text=act.words,
            summary=act.words,
            plan_only=act.kind == "plan",
            budget=act.dollars,
        )
        access = Access(
            may_instruct=act.sender != OUTSIDER,
            is_served=True,
            would_leak=act.sender == UNCLEARED,
            max_budget=MAX_BUDGET,
            spent=SPENT,
        )
        if act.kind != "approve":
            return Ask(message=message, access=access, age=age, is_unaddressed=act.kind == "answer")
        seen = frozenset([act.page] if is_direct else self._announced_before(moment))
        return Approve(message=message, access=access, age=age, seen=seen, has_more_words=bool(act.words))

    def _announced_before(self, moment):
        wait = to_approve(self.log.state)
        post = wait and self.forge.posts.get(notice_key(SESSION_ID, wait))
        return [wait.key] if post and not moment.is_before(e.Moment(at=post.second, comment=post.id)) else []
