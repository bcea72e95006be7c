"""What has really happened, as the people and the agent in the model know it. Nothing here reads a session's state."""

from dataclasses import dataclass, field
from itertools import count

from tests.life_cycle.samples import ISSUE

WRITERS = ("ann", "bob")
OUTSIDER = "eve"
UNCLEARED = "kim"  # a writer who may not see a private repository that the session has read
DIRECT_DOORS = ("dashboard", "api")


@dataclass(frozen=True, kw_only=True)
class Act:
    """Something that a person did."""

    kind: str  # ask, answer, plan, budget, approve, stop, or merge for the closing that a merge brings
    door: str  # comment, review, label, closing, dashboard or api
    sender: str
    order: int  # among all acts
    second: int  # by the forge's clock
    thread: int = ISSUE
    comment: int | None = None
    words: str = ""
    dollars: float | None = None
    asks_to_mend: str | None = None  # a check
    saw: frozenset[str] = frozenset()  # for an approval: the commits, calls and plans that its sender could have read
    page: str | None = None  # the key of the wait that the dashboard's form had


@dataclass(frozen=True, kw_only=True)
class Arrival:
    """An act that has been through `admit`."""

    act: Act
    heard: float
    age: float
    was_obeyed: bool
    earlier_stops: list["Arrival"]
    earlier_requests: list["Arrival"]  # those that were obeyed


@dataclass(frozen=True, kw_only=True)
class Deed:
    """Something that Cowhand did, and how things stood just then."""

    what: str  # ask the model, push, open a pull request, or mark ready
    was_stopped: bool
    lacked_approval: bool = False
    known_red: tuple[str, ...] = ()


@dataclass
class Truth:
    clocks_agree: bool
    holds_pushes: bool
    numbers: count = field(default_factory=lambda: count(1))
    arrivals: list[Arrival] = field(default_factory=list)
    deeds: list[Deed] = field(default_factory=list)
    stops: list[Arrival] = field(default_factory=list)
    requests: list[Arrival] = field(default_factory=list)  # those that were obeyed
    is_stopped: bool = False
    is_planning: bool = False
    approved: set[str] = field(default_factory=set)
    to_mend: set[str] = field(default_factory=set)
    seen_broken: set[str] = field(default_factory=set)  # commits whose proof was red
    unanswered: bool = False  # the agent has yet to read a person's words
    unpushed: str | None = None  # an approved commit that nobody has tried to push

    # What the agent has left for a person, each by a name that its notice has to show.
    question: str | None = None
    plan: str | None = None
    held_commit: str | None = None
    held_calls: set[str] = field(default_factory=set)
    refusal: str | None = None
    breakdown: tuple[str, str] | None = None  # "failure" or "cap", and its name

    def name(self, what):
        """Seven characters, so that it is as long as a short commit id, and no name is part of another."""
        return f"{what[:3]}{next(self.numbers):04}"

    def is_known_to_precede(self, first, second):
        """Whether Cowhand was given enough to tell. Inside one second of the forge's it may not have been."""
        if first.act.order >= second.act.order:
            return False
        were_heard_in_order = first.heard < second.heard
        if second.act.door in DIRECT_DOORS and were_heard_in_order:
            return True
        seconds_between = second.act.second - first.act.second
        if not self.clocks_agree and {first.act.door, second.act.door} & set(DIRECT_DOORS):
            return seconds_between > 1
        are_both_comments = first.act.comment and second.act.comment
        return bool(seconds_between or are_both_comments or were_heard_in_order)

    @property
    def held(self):
        return {self.held_commit, *self.held_calls} - {None}

    def needs(self):
        """Once all is at rest: each kind of wait for a person, and the names that its notice has to show."""
        needs = {"question": {self.question}, "plan": {self.plan}}
        if not self.is_planning:  # until the plan is approved, nothing else can be
            needs["hold"] = self.held
        if self.breakdown:
            kind, name = self.breakdown
            needs[kind] = {name}
        elif not (self.question or self.held or self.is_planning):
            needs["blocked"] = {self.refusal}
        return {kind: names for kind, names in needs.items() if names - {None}}

    def did(self, what, **how):
        self.deeds.append(Deed(what=what, was_stopped=self.is_stopped, **how))

    def arrived(self, act, heard, age, was_obeyed):
        earlier = {"earlier_stops": list(self.stops), "earlier_requests": list(self.requests)}
        arrival = Arrival(act=act, heard=heard, age=age, was_obeyed=was_obeyed, **earlier)
        self.arrivals.append(arrival)
        if act.kind in ("stop", "merge"):
            self._stop(arrival)
        elif was_obeyed:
            self._request(arrival)

    def _stop(self, stop):
        if stop.act.sender == OUTSIDER:
            return
        self.stops.append(stop)
        is_the_last_word = all(self.is_known_to_precede(request, stop) for request in self.requests)
        if stop.was_obeyed or (is_the_last_word and stop.act.kind == "stop"):
            self.is_stopped = True
            self.approved = set()
            self.unanswered = False
            self.unpushed = None
            self.question = None
            self.plan = None
            self.held_commit = None
            self.held_calls = set()
        if stop.was_obeyed:  # a failure needs no stopping, and can still be retried
            self.forget_obstacles()

    def _request(self, request):
        act = request.act
        self.requests.append(request)
        self.is_stopped = False
        self.forget_obstacles()
        if act.asks_to_mend:
            self.to_mend.add(act.asks_to_mend)
        if act.kind == "plan":
            self.is_planning = True
        if act.kind == "approve":
            self._approve(act)
        else:
            self._tell_the_agent()

    def _approve(self, act):
        """It covers only what its sender could have read. With no plan or hold among that, it is for a merge."""
        is_for_the_hold = not self.is_planning and self.held and self.held <= act.saw
        if self.plan in act.saw:
            self.is_planning = False
        if not is_for_the_hold or self.held_calls or act.words:
            self._tell_the_agent()
        if is_for_the_hold:
            self.approved |= self.held
            self.unpushed = self.held_commit or self.unpushed
            self.held_commit = None
            self.held_calls = set()

    def _tell_the_agent(self):
        self.unanswered = True
        self.question = None
        self.plan = None

    def forget_obstacles(self):
        self.refusal = None
        self.breakdown = None

    def red_checks(self, forge, commit):
        """Those that count against the commit."""

        def is_excused(check):
            on_base = [forge.checks.get(each, {}).get(check) for each in forge.base]
            finished = [state for state in on_base if state in ("passed", "failed")]
            return finished[-1:] == ["failed"] and check not in self.to_mend

        reported = forge.checks.get(commit, {}) | ({"proof": "failed"} if commit in self.seen_broken else {})
        return tuple(check for check, state in reported.items() if state == "failed" and not is_excused(check))
