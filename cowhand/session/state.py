"""A session's standing facts: a fold over its log, kept beside it so that nobody has to replay steps."""

from typing import Literal

from pydantic import BaseModel

from cowhand import events as e
from cowhand.config.grant import Grant, Repository
from cowhand.config.repository import Config


class State(BaseModel):
    origin: e.SessionCreated
    grant: Grant
    config: Config
    siblings: dict[str, Repository] = {}  # every further repository that it was ever granted, by key
    latest: dict[str, int] = {}  # event type -> its last position, steps aside

    status: Literal["queued", "running", "rescheduling", "idle"] = "idle"
    stop_reason: e.StopReason | None = None
    stopping: str | None = None

    requester: str = ""
    requested_at: float = 0
    shown: dict[str, int] = {}
    question: str | None = None
    budget_override: float | None = None
    allowed_hosts: list[str] = []
    blocked_hosts: list[str] = []

    read_outsider: bool = False
    planning: bool = False
    held: dict[str, str] = {}  # repository -> commit
    held_calls: dict[str, e.CallHeld] = {}
    approved: list[str] = []

    sandboxes: dict[str, e.SandboxStarted] = {}
    epoch_base: int = 0  # added to a lease's epoch, so that a borrowed sandbox sees it as newer
    children: dict[str, list[str]] = {}  # those at work, and the hands that each has borrowed
    forked_from: str | None = None  # a branch
    forked_model: str | None = None
    pushes: dict[str, e.Push] = {}
    verified: e.Verified | None = None
    pulls: dict[str, e.Pull] = {}
    repairs: int = 0
    replies: int = 0
    reviewed: str | None = None
    review_notes: list[str] = []

    @property
    def repository(self) -> Repository:
        return self.grant.repositories[0]

    @property
    def place(self) -> str:
        return self.repository.name + (f"#{self.origin.thread}" if self.origin.thread else "")

    @property
    def budget(self) -> float:
        return self.budget_override or self.config.budget or 0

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
    def waits_for_a_person(self) -> bool:
        return bool(self.question or self.held or self.held_calls or self.planning)

    def why_no_push(self, repository: Repository) -> str | None:
        if not repository.writable:
            return "this session may only read this repository"
        if self.origin.ancestors:
            return "a delegated task does not push: commit, and the session that delegated it takes the commits"
        return "nothing can be pushed until a writer approves the plan" if self.planning else None

    def base_of(self, repository: Repository) -> str:
        pull = self.pulls.get(repository.name)
        return pull.base if pull else self.grant.base_of(repository)

    def apply(self, event: e.Event) -> None:
        self.latest[event.type] = event.position
        if isinstance(event, e.Input) and self.status == "idle":
            self.status = "queued"
        match event:
            case e.SessionConfigured():
                if event.grant.commit != self.grant.commit and not self.repository.writable:
                    self.sandboxes = {}  # a reviewer starts afresh on each commit
                self.grant, self.config = event.grant, event.config
                self.siblings |= {each.key: each for each in event.grant.repositories[1:]}
            case e.SessionForked():
                self.sandboxes, self.pushes, self.pulls, self.verified = {}, {}, {}, None
                self.children, self.approved, self.allowed_hosts, self.budget_override = {}, [], [], None
                self.forked_from, self.forked_model = event.branch, event.model or self.forked_model
            case e.UserMessage():
                self._hear(event)
            case e.UserInterrupt():
                self.stopping = event.reason
            case e.SystemMessage():
                self.repairs += event.is_repair
            case e.StatusRunning():
                self.status, self.stop_reason = "running", None
            case e.StatusRescheduled():
                self.status = "rescheduling"
            case e.StatusIdle():
                self.status, self.stop_reason, self.stopping = "idle", event.stop_reason, None
            case e.OutsiderRead():
                self.read_outsider = True
            case e.QuestionAsked():
                self.question = event.question
            case e.SandboxStarted():
                self.sandboxes[event.hand] = event
            case e.SandboxLost():
                self.sandboxes.pop(event.hand, None)
            case e.HandsGiven():
                self.sandboxes = {hand: each for hand, each in self.sandboxes.items() if hand not in event.hands}
            case e.HandsReceived():
                self.sandboxes |= event.sandboxes
                self.epoch_base = max(self.epoch_base, event.epoch)
            case e.ChildStarted():
                self.children[event.child] = event.borrows
            case e.ChildEnded():
                self.children.pop(event.child, None)
            case e.CallHeld():
                self.held_calls[event.digest] = event
            case e.CallApproved():
                self.approved = [each for each in self.approved if each != event.digest]
            case e.HostBlocked():
                self.blocked_hosts.append(event.host)
            case e.PushHeld():
                self.held[event.repository] = event.commit
            case e.Pushed():
                self.pushes[event.push.repository] = event.push
                self.held.pop(event.push.repository, None)
                self.approved = [each for each in self.approved if each not in (event.push.commit, event.push.unsigned)]
            case e.Verified():
                self.verified = event
            case e.PullChanged():
                self.pulls[event.pull.repository] = event.pull
            case e.NoteAnswered():
                self.replies += 1
            case e.ReviewPosted():
                self.reviewed = event.commit
                self.review_notes += event.notes

    def _hear(self, message: e.UserMessage) -> None:
        self.requester = message.author
        self.requested_at = max(self.requested_at, message.sent_at or message.at)
        self.question, self.held, self.held_calls, self.blocked_hosts = None, {}, {}, []
        self.repairs = self.replies = 0
        self.read_outsider |= message.quotes_outsider
        self.planning |= message.plan_only
        self.budget_override = message.budget or self.budget_override
        self.shown |= {name: max(last, self.shown.get(name, 0)) for name, last in message.shown.items()}
        self.planning &= not message.approves_plan
        self.approved = message.approves or self.approved
        if message.allows_host:
            self.allowed_hosts.append(message.allows_host)
