"""A session's standing facts: a fold over its log, kept beside it so that nobody has to replay steps."""

import hashlib
from typing import Literal

from pydantic import BaseModel

from cowhand import events as e
from cowhand.config.grant import Grant, Repository
from cowhand.config.repository import StoredConfig
from cowhand.session.opinions import REVIEW_HARNESS, Opinions
from cowhand.session.work import Work

MOST_EARLIER_STOPS = 10
MOST_REFUSALS = 5
SET_UP_HARNESS = "set-up"


class Hold(BaseModel):
    commit: str
    position: int  # of the event that has the diff
    time: float = 0
    changes_workflows: bool = False


class HeldCall(BaseModel):
    tool: str
    input: e.Json
    position: int


def digest_of(configured: e.SessionConfigured) -> str:
    return hashlib.sha256(configured.model_dump_json().encode()).hexdigest()[:20]


class State(Work):
    origin: e.SessionCreated
    grant: Grant
    config: StoredConfig
    configuration_digest: str = ""
    siblings: dict[str, Repository] = {}  # every further repository that it was ever granted, by key
    sources: dict[str, Repository] = {}  # private repositories whose text it has had from elsewhere, by key
    may_read: list[str] = []
    latest: dict[str, int] = {}  # event type -> its last position, steps aside

    # The turn
    status: Literal["queued", "running", "rescheduling", "idle"] = "idle"
    stop_reason: e.StopReason | None = None  # how the last turn ended
    needs_agent: bool = False  # there is input for the model, and not only a push to make
    stopping: str | None = None  # the reason for a stop that no worker has carried out yet
    stopped: str | None = None  # the reason for a stop that no request has followed
    is_left_alone: bool = False  # a stop found nothing to interrupt, and no request has followed
    last_stop: e.Moment | None = None
    earlier_stops: list[e.Moment] = []  # inside one second, a request may be known to precede only one of these

    # The latest request
    requester: str = ""
    last_request: e.Moment | None = None
    requested_in: int | None = None  # the thread, unless it came by another door
    mention: str | None = None  # the latest requester who has an account
    co_author: e.Author | None = None  # who gave the latest instructions
    is_thread_closed: bool = False  # the one that it began on, with no request since
    talk: int | None = None  # the thread in which the work was last discussed
    shown: dict[str, int] = {}
    descriptions: dict[int, str] = {}
    comment_counts: dict[int, int] = {}
    budget_override: float | None = None
    allowed_hosts: list[str] = []
    read_outsider: bool = False
    repairs: int = 0
    replies: int = 0

    # What is awaited from a person. waits.py reads these.
    question: str | None = None
    planning: bool = False  # nothing may be pushed
    plan: int | None = None  # the position at which a turn ended with one
    held: dict[str, Hold] = {}  # by repository
    held_calls: dict[str, HeldCall] = {}  # by digest
    blocked_hosts: list[str] = []
    refusals: list[str] = []  # of the pushes since the last that went through
    pull_refusal: str | None = None

    # What a person has approved
    approved: list[str] = []  # commits, and digests of calls
    to_push: dict[str, str] = {}  # repository -> commit

    # Hands and children
    sandboxes: dict[str, e.SandboxStarted] = {}
    busy_hands: set[str] = set()  # in whose sandboxes processes have outlived their turn
    epoch_base: int = 0  # added to a lease's epoch, so that a borrowed sandbox sees it as newer
    children: dict[str, list[str]] = {}  # those at work, and the hands that each has borrowed
    forked_from: str | None = None  # a branch
    forked_model: str | None = None

    # Proof and reviews
    verified: e.Verified | None = None
    proof: e.Proved | None = None
    opinions: Opinions = Opinions()
    reviewed: str | None = None
    review_notes: list[str] = []

    @property
    def repository(self) -> Repository:
        return self.grant.repositories[0]

    @property
    def is_review(self) -> bool:
        return not self.repository.writable and not self.is_set_up

    @property
    def is_set_up(self) -> bool:
        """It looks for a way to run the repository's tests, on behalf of its parent."""
        return self.origin.harness == SET_UP_HARNESS and bool(self.origin.ancestors)

    @property
    def is_second_opinion(self) -> bool:
        return self.origin.harness == REVIEW_HARNESS and bool(self.origin.ancestors)

    @property
    def is_triage(self) -> bool:
        """What reviews an outsider's new issue. It may comment on that issue and label it."""
        return self.is_review and self.origin.thread is not None and not self.origin.is_pull_request

    @property
    def place(self) -> str:
        return self.repository.name + (f"#{self.origin.thread}" if self.origin.thread else "")

    @property
    def current_thread(self) -> int | None:
        """Where the talk is. A session that was started on no thread has only its pull request."""
        pull = self.pulls.get(self.repository.name)
        return self.talk or (pull.number if pull and pull.is_open else None)

    @property
    def budget(self) -> float:
        return self.budget_override or self.config.budget or 0

    @property
    def requested_at(self) -> int:
        return self.last_request.at if self.last_request else 0

    @property
    def outcome(self) -> str:
        states = {pull.state for pull in self.pulls.values() if pull.own}
        if states:
            return next((each for each in ("merged", "closed") if each in states), "open")
        if self.status != "idle":
            return "working"
        if self.stop_reason != "end_turn":
            return "unfinished"
        return "reviewed" if self.reviewed else "pushed" if self.pushes else "answered"

    @property
    def is_resting(self) -> bool:
        """The turn ended by itself, with nothing asked of a person, so Cowhand may go on by itself."""
        return self.status == "idle" and self.stop_reason == "end_turn" and not self.is_left_alone

    @property
    def requires_action(self) -> bool:
        """A turn that ends now leaves a question, a hold or a plan."""
        return bool(self.question or self.held or self.held_calls or self.planning)

    @property
    def has_pushed_for_the_request(self) -> bool:
        return self.position_of(e.Pushed) > self.position_of(e.UserMessage)

    @property
    def just_merged(self) -> e.Pull | None:
        """Its own pull request, if that was merged and nothing has been pushed since."""
        name = self.repository.name
        pull, push = self.pulls.get(name), self.pushes.get(name)
        is_spent = pull and pull.state == "merged" and push and self.tips.get(name, [])[-1:] == [pull.head]
        return pull if is_spent and self.grant.own_branch else None

    @property
    def commit_to_check(self) -> str | None:
        """The last that was pushed to its own repository. Once merged, it may have gone with its branch."""
        name = self.repository.name
        push, pull = self.pushes.get(name), self.pulls.get(name)
        if not push or (pull and pull.state == "merged" and pull.head == push.commit):
            return None
        return push.commit

    def proof_of(self, commit: str | None) -> e.Proved | None:
        return self.proof if self.proof and self.proof.commit == commit else None

    def position_of(self, *kinds: type[e.Event]) -> int:
        """Of the latest event of those kinds, or 0."""
        return max(self.latest.get(kind.type, 0) for kind in kinds)

    def ended_with(self, kind: type[e.Event]) -> bool:
        """Whether the latest turn logged such an event."""
        return self.position_of(kind) > self.position_of(e.StatusRunning)

    def was_asked_after(self, moment: e.Moment) -> bool:
        return self.last_request is not None and moment.is_before(self.last_request)

    def was_stopped_after(self, moment: e.Moment) -> bool:
        return any(moment.is_before(stop) for stop in (self.last_stop, *self.earlier_stops) if stop)

    def why_no_push(self, repository: Repository) -> str | None:
        if not repository.writable:
            return "this session may only read this repository"
        if self.origin.ancestors:
            return "a delegated task does not push: commit, and the session that delegated it takes the commits"
        if self.stopping:
            return "this session has been stopped"
        return "nothing can be pushed until a writer approves the plan" if self.planning else None

    def base_of(self, repository: Repository) -> str:
        pull = self.pulls.get(repository.name)
        return pull.base if pull else self.grant.base_of(repository)

    def apply(self, event: e.Event) -> None:
        if isinstance(event, e.Input) and self.status == "idle":
            self.status = "queued"
        match event:
            case e.SessionConfigured():
                self._configure(event)
            case e.SessionForked():
                self._fork(event)
            case e.UserMessage():
                self._hear(event)
            case e.PushApproved():
                self._approve_push(event)
            case e.UserInterrupt():
                self._stop(event)
                self._note_closing(event.closes)
            case e.StopNoted():
                self._note_stop(event.moment)
                self._note_closing(event.closes)
                self.is_left_alone |= not self.was_asked_after(event.moment)
            case e.SystemMessage():
                self._wake_for(event)
            case e.Woken():
                self.needs_agent |= self.stopped is None
            case e.StatusRunning():
                self.status = "running"
                self.stop_reason = None
            case e.StatusRescheduled():
                self.status = "rescheduling"
            case e.StatusIdle():
                self._end_turn(event)
            case e.OutsiderRead():
                self.read_outsider = True
            case e.SourcesRead():
                self.sources |= {each.key: each for each in event.sources}
            case e.QuestionAsked() if not self.stopping:
                self.question = event.question
            case e.SandboxStarted():
                self.sandboxes[event.hand] = event
            case e.SandboxLost():
                self.sandboxes.pop(event.hand, None)
                self.busy_hands.discard(event.hand)
            case e.ProcessesLeft(are_running=True):
                self.busy_hands.add(event.hand)
            case e.ProcessesLeft():
                self.busy_hands.discard(event.hand)
            case e.HandsGiven():
                self.sandboxes = {hand: each for hand, each in self.sandboxes.items() if hand not in event.hands}
            case e.HandsReceived():
                self.sandboxes |= event.sandboxes
                self.epoch_base = max(self.epoch_base, event.epoch)
            case e.ChildStarted():
                self.children[event.child] = event.borrows
            case e.ChildEnded():
                self.children.pop(event.child, None)
            case e.CallHeld() if not self.stopping:
                self._hold_call(event)
            case e.CallApproved():
                self.approved = [each for each in self.approved if each != event.digest]
            case e.HostBlocked() if not self.stopping:
                self.blocked_hosts.append(event.host)
            case e.PushHeld() if not self.stopping:
                self._hold_push(event)
            case e.PushRefused() if not self.stopping and event.reason not in self.refusals:
                self.refusals = [*self.refusals, event.reason][:MOST_REFUSALS]
            case e.ApprovedPushEnded() if self.to_push.get(event.repository) == event.commit:
                del self.to_push[event.repository]
            case e.Pushed():
                self._push(event.push)
            case e.Verified():
                self.verified = event
            case e.Proved():
                self.proof = event
            case e.OpinionAsked() if not self.stopping:
                self.opinions.awaited = event
            case e.OpinionGiven():
                self.opinions.take(event)
            case e.PullWanted() if not self.stopping:
                self._want_pull(event)
            case e.PullWritten():
                self._write_pull(event)
                self.pull_refusal = event.refusal
            case e.PullChanged():
                self._see_pull(event)
            case e.PullReady():
                self._find_ready(event, self.mention)
            case e.PullFetched():
                self._fetch_pull(event)
            case e.NoteAnswered():
                self.replies += 1
            case e.ReviewPosted():
                self.reviewed = event.commit
                self.review_notes += event.notes
        self.latest[event.type] = event.position

    def _configure(self, event: e.SessionConfigured) -> None:
        if self.is_review and event.grant.commit != self.grant.commit:
            self.sandboxes = {}  # a reviewer starts afresh on each commit
        self.grant = event.grant
        self.config = event.config
        self.configuration_digest = digest_of(event)
        self.siblings |= {each.key: each for each in event.grant.repositories[1:]}
        self.sources |= {each.key: each for each in event.sources}
        self.may_read = event.may_read

    def _fork(self, event: e.SessionForked) -> None:
        """A fork keeps what its source had read. What the source made or was allowed stays the source's."""
        kept = (
            "origin",
            "grant",
            "config",
            "siblings",
            "sources",
            "latest",
            "requester",
            "shown",
            "descriptions",
            "read_outsider",
            "planning",
        )
        blank = State(**{name: getattr(self, name) for name in kept})
        blank.forked_from = event.branch
        blank.forked_model = event.model or self.forked_model
        for name, value in blank:
            setattr(self, name, value)

    def _note_closing(self, thread: int | None) -> None:
        if thread and thread == self.origin.thread:
            self.is_thread_closed = True

    def _note_request(self, request: e.Request) -> None:
        self.is_thread_closed = False
        self.requester = request.author
        self.last_request = _later(self.last_request, request.moment or e.Moment(at=int(request.at)))
        self.requested_in = request.thread if request.door == "thread" else None
        self.talk = request.thread or self.talk
        self.stopped = None
        self.is_left_alone = False
        if request.has_account:
            self.mention = request.author

    def _hear(self, message: e.UserMessage) -> None:
        self._note_request(message)
        if message.gives_instructions:
            self.co_author = message.co_author
        self.needs_agent = True
        self.opinions.hear(message)
        self.repairs = 0
        self.replies = 0
        self.read_outsider |= message.quotes_outsider
        self.shown |= {name: max(last, self.shown.get(name, 0)) for name, last in message.shown.items()}
        self.descriptions |= message.descriptions
        self.comment_counts |= message.comment_counts
        self.budget_override = message.budget or self.budget_override
        if message.allows_host:
            self.allowed_hosts.append(message.allows_host)

        self.question = None
        self.plan = None
        self.planning = (self.planning or message.plan_only) and not message.approves_plan
        self.approved += message.approves
        self.held = {name: hold for name, hold in self.held.items() if hold.commit not in message.approves}
        self.held_calls = {key: call for key, call in self.held_calls.items() if key not in message.approves}
        self._forget_obstacles()
        for pull in self.pulls.values():
            has_given_up = pull.waiting_for in ("person", "resolution") and not pull.obstacle
            is_settled = pull.waiting_for == "leave_to_merge" and (message.approves_merge or self.planning)
            if has_given_up or is_settled:
                self._stop_waiting_on(pull)

    def _approve_push(self, approval: e.PushApproved) -> None:
        self._note_request(approval)
        self._forget_obstacles()
        for repository, commit in approval.commits.items():
            self.held.pop(repository, None)
            self.to_push[repository] = commit
            self.approved.append(commit)

    def _note_stop(self, moment: e.Moment) -> None:
        if self.last_stop:
            earlier = moment if moment.is_before(self.last_stop) else self.last_stop
            self.earlier_stops = [*self.earlier_stops, earlier][-MOST_EARLIER_STOPS:]
        self.last_stop = _later(self.last_stop, moment)

    def _stop(self, stop: e.UserInterrupt) -> None:
        if stop.moment:
            self._note_stop(stop.moment)
        self.stopping = stop.reason
        self.stopped = stop.reason
        self.needs_agent = False
        self.question = None
        self.plan = None
        self.held = {}
        self.held_calls = {}
        self.approved = []
        self.to_push = {}
        self.wanted_pulls = {}
        self.opinions.interrupt(stop.at)
        self._forget_obstacles()
        for pull in self.pulls.values():
            self._stop_waiting_on(pull)

    def _forget_obstacles(self) -> None:
        self.blocked_hosts = []
        self.refusals = []
        self.pull_refusal = None

    def _wake_for(self, news: e.SystemMessage) -> None:
        self.needs_agent |= self.stopped is None
        self.talk = news.thread or self.talk
        self._take_up(news.problems)
        self._forget_obstacles()
        if news.is_repair:
            self.repairs += 1

    def _end_turn(self, ending: e.StatusIdle) -> None:
        was_asked_again = self.stopping is not None and self.stopped is None
        # News that comes just after a stop brings one more turn, in which nothing is done.
        self.stop_reason = "stopped" if self.stopped else ending.stop_reason
        self.stopping = None
        if was_asked_again:
            self.status = "queued"
            return
        self.status = "idle"
        self.needs_agent = False
        if self.planning and self.stop_reason == "requires_action" and not self.question:
            self.plan = ending.position

    def _hold_push(self, held: e.PushHeld) -> None:
        self.refusals = []
        standing = self.held.get(held.repository)
        if standing is None or standing.commit != held.commit:
            self.held[held.repository] = Hold(
                commit=held.commit, position=held.position, time=held.at, changes_workflows=bool(held.workflows)
            )

    def _hold_call(self, held: e.CallHeld) -> None:
        """It replaces a call of the same tool that an earlier turn left waiting."""
        if held.digest in self.held_calls:
            return
        last_turn_ended = self.position_of(e.StatusIdle)
        self.held_calls = {
            digest: call
            for digest, call in self.held_calls.items()
            if call.tool != held.tool or call.position > last_turn_ended
        }
        self.held_calls[held.digest] = HeldCall(tool=held.tool, input=held.input, position=held.position)

    def _push(self, push: e.Push) -> None:
        commits = {push.commit, push.unsigned}
        if hold := self.held.get(push.repository):
            # An approved push leaves a later hold standing, as does an earlier push that is logged late.
            replaces_it = commits.isdisjoint(self.approved) and push.time >= hold.time
            if hold.commit in commits or replaces_it:
                del self.held[push.repository]
        self.approved = [each for each in self.approved if each not in commits]
        self.refusals = []
        self._record_push(push)


def _later(known: e.Moment | None, new: e.Moment) -> e.Moment:
    return known if known and new.is_before(known) else new
