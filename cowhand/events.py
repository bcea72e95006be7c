"""Everything that a session's log can hold. Events are never changed once written."""

from typing import Any, ClassVar, Literal

from pydantic import BaseModel, Field

from cowhand.config.grant import Grant, Repository
from cowhand.config.repository import StoredConfig
from cowhand.errors import Layer

Json = dict[str, Any]
StopReason = Literal["end_turn", "requires_action", "stopped", "budget_reached", "error"]

Door = Literal["thread", "dashboard", "api", "terminal"]
VERSION = 2  # store/upgrades.py reads older ones
TYPES: dict[str, type["Event"]] = {}


class Event(BaseModel):
    type: ClassVar[str]

    position: int = Field(0, exclude=True)
    at: float = Field(0, exclude=True)

    def __init_subclass__(cls, type: str = "") -> None:
        super().__init_subclass__()
        if type:
            cls.type = type
            TYPES[type] = cls


class Input(Event):
    """Wakes the session, and needs no lease."""


class Step(Event):
    """The bulk of a log. A step changes nothing in the session's state, so appending one is cheap."""


class Charge(Step, type="agent.charge"):
    """Money spent. On its own: for a summary, a reply that broke off, or the correction of an estimate."""

    model: str = ""
    usage: dict[str, int] = {}
    cost: float = 0
    seconds: float = 0

    def as_charge(self) -> "Charge":
        """A reply's cost, without the reply."""
        return Charge(model=self.model, usage=self.usage, cost=self.cost, seconds=self.seconds)


class Author(BaseModel):
    name: str
    email: str


class SessionCreated(Event, type="session.created"):
    title: str
    author: Author  # of commits
    harness: str = "default"
    thread: int | None = None  # the issue or pull request
    is_pull_request: bool = False
    environment: str = "default"  # this and the next are the Sessions API's to echo
    metadata: dict[str, str] = {}
    ancestors: list[str] = []  # the sessions that delegated to this one, its parent last


class SessionConfigured(Event, type="session.configured"):
    grant: Grant
    config: StoredConfig
    instructions: str = ""
    skills: dict[str, str] = {}  # the path of each SKILL.md, and its description
    holds_workflows: bool = False  # a change to one waits for approval, and is not refused
    pull_request_template: str = ""
    sources: list[Repository] = []  # private repositories, other than those granted, that the text above comes from
    may_read: list[str] = []  # the keys of further private repositories, for the notes that draw on them


class SessionForked(Event, type="session.forked"):
    """All before this is a copy of another session's log. What that session made stays its own."""

    source: str
    branch: str
    model: str | None = None


class Image(BaseModel):
    media_type: str
    data: str


class Moment(BaseModel, frozen=True):
    """When a person acted. Acts reach Cowhand late and out of order, so their order in the log says little."""

    at: int  # by the forge's clock, which counts whole seconds
    heard: float = 0  # by our clock
    comment: int | None = None  # the id of a new comment
    is_direct: bool = False  # done on Cowhand itself, so it was heard as it happened

    def is_before(self, other: "Moment") -> bool:
        if other.is_direct and self.heard < other.heard:
            return True
        if self.is_direct and other.heard <= self.heard:
            return False
        if self.at != other.at:
            return self.at < other.at
        if self.comment and other.comment:
            return self.comment < other.comment
        return self.heard < other.heard


class Request(Input):
    """Something that a person has asked for."""

    author: str
    has_account: bool = False  # the author can be mentioned on the forge
    co_author: Author | None = None  # how commits name them
    door: Door = "thread"
    moment: Moment | None = None
    summary: str = ""  # the person's own words
    thread: int | None = None
    approves_wait: str | None = None  # its key


class Outcome(BaseModel):
    """What a second opinion is to hold the work against."""

    rubric: str
    max_iterations: int


class UserMessage(Request, type="user.message"):
    text: str  # as the model reads it
    images: list[Image] = []
    unread_image_urls: list[str] = []
    shown: dict[str, int] = {}  # each list of comments, and the last id of it that has been quoted
    descriptions: dict[int, str] = {}  # by thread: a digest of the title and description that the text quotes
    comment_counts: dict[int, int] = {}  # by thread, so that a deleted comment is noticed
    links: list[str] = []  # the addresses that the agent may read: those that writers gave, and attachments
    named_threads: list[int] = []  # those that writers referred to
    unread_file_urls: list[str] = []
    quotes_outsider: bool = False
    plan_only: bool = False
    approves_plan: bool = False
    approves_merge: bool = False
    approves: list[str] = []  # held calls, and commits that the agent is to push itself
    budget: float | None = None
    allows_host: str | None = None
    gives_instructions: bool = True  # False if it only lets the work go on, as an approval or a budget does
    outcome: Outcome | None = None


class PushApproved(Request, type="user.push_approved"):
    """A worker makes the push, with no model request."""

    commits: dict[str, str]  # by repository


class UserInterrupt(Input, type="user.interrupt"):
    reason: str
    moment: Moment | None = None
    closes: int | None = None  # the thread whose closing this is


class StopNoted(Event, type="user.stop_noted"):
    """A stop that had nothing to interrupt. It still holds back older requests that arrive after it."""

    moment: Moment
    closes: int | None = None


class SystemMessage(Input, type="system.message"):
    """News that the agent has to act on, such as a failing check."""

    text: str
    summary: str = ""
    is_repair: bool = False
    thread: int | None = None  # the pull request that it is about
    problems: list[str] = []  # a key for each, so that the agent is woken for it only once


class StatusRunning(Event, type="session.status_running"):
    worker: str


class StatusRescheduled(Event, type="session.status_rescheduled"):
    until: float
    reason: str
    is_outage: bool = False


class StatusIdle(Event, type="session.status_idle"):
    stop_reason: StopReason
    detail: str = ""


class SessionError(Event, type="session.error"):
    layer: Layer
    message: str
    next_step: str = ""
    is_agent_failure: bool = False


class OutsiderRead(Event, type="session.outsider_read"):
    source: str


class SourcesRead(Event, type="session.sources_read"):
    """The session has been shown a note that draws on these private repositories."""

    sources: list[Repository]


class AgentPrompt(Event, type="agent.prompt"):
    """Logged once and replayed unchanged: thinking blocks and the cache are bound to it."""

    system: str
    tools: list[Json]
    output_limit: int

    def offers(self, tool: str) -> bool:
        return any(each.get("name") == tool for each in self.tools)


class AgentMessage(Charge, type="agent.message"):
    content: list[Json]
    stop_reason: str
    read: int  # the last position that the request had read
    discarded: bool = False  # paid for, but kept out of the context
    refusal: str | None = None  # its category

    @property
    def text(self) -> str:
        """Some models write their progress notes, which go with tool calls, as thinking."""
        kinds = ("text", "thinking") if self.stop_reason == "tool_use" else ("text",)
        parts = [block[block["type"]] for block in self.content if block["type"] in kinds]
        return "\n\n".join(filter(None, parts))


class ModelSilent(Event, type="agent.silent"):
    """A request has had no sign of life for a long time. ModelResumed, any Charge or a new status ends that."""

    seconds: float


class ModelResumed(Event, type="agent.resumed"):
    pass


class ToolUse(Step, type="agent.tool_use"):
    id: str
    name: str
    input: Json


class ToolResult(Step, type="agent.tool_result"):
    tool_use_id: str
    content: str
    images: list[Image] = []
    is_error: bool = False
    seconds: float = 0


class Screenshot(Step, type="agent.screenshot"):
    """An image in the sandbox that the agent has put in its pull request's description."""

    path: str
    image: Image


class Checklist(Event, type="agent.checklist"):
    """The agent's plan for the latest request. It replaces the one before."""

    steps: list[str]
    done: int  # how many of them, from the first


class Notice(Step, type="harness.notice"):
    """The harness's own words to the model."""

    text: str


class Aside(Step, type="harness.aside"):
    """What Cowhand did while the model rested. The model reads it with its next input, and is not woken for it."""

    text: str


class BudgetMentioned(Aside, type="harness.low_budget"):
    """The model has been told that little is left to spend."""


class Briefing(Aside, type="harness.briefing"):
    """What differs between a repository's sessions, or has changed since the prompt was logged."""

    digests: dict[str, str]  # of every part as it then stood, whether it is in the text or not


class Guide(BaseModel):
    """A file of the default branch that says how to work on some part of the repository."""

    path: str
    version: str  # its blob's id
    directory: str | None = None  # it holds for all that is in there
    globs: list[str] = []  # or for the files that match these
    description: str = ""


class GuidesShown(Notice, type="harness.guides"):
    listed: list[str] = []  # paths
    shown: dict[str, str] = {}  # paths, and their versions


class HarnessRecord(Step, type="harness.record"):
    """Whatever a harness from another package has to keep."""

    data: Json


class ThinkingDropped(Step, type="agent.thinking_dropped"):
    """The API refused earlier thinking blocks, so later requests leave them out."""


class ContextCompacted(Event, type="agent.thread_context_compacted"):
    method: Literal["api", "summary", "outline"]
    block: Json | None = None
    text: str
    read: int  # input after this position is not covered


class QuestionAsked(Event, type="agent.question"):
    question: str


class SandboxStarted(Event, type="sandbox.started"):
    hand: str
    provider: str
    handle: str
    source: Literal["image", "snapshot", "waiting"]
    seconds: float
    env: dict[str, str]
    setup_failed: bool = False
    untested: str | None = None  # why the repository's tests do not run here, if they do not
    download_hosts: list[str] = []  # those that served packages to setup
    restored: int | None = None  # the position of the checkpoint


class SandboxLost(Event, type="sandbox.lost"):
    hand: str


class HandsGiven(Event, type="sandbox.given"):
    """To a child, or back to its parent."""

    hands: list[str]


class HandsReceived(Event, type="sandbox.received"):
    sandboxes: dict[str, SandboxStarted]
    epoch: int  # the last that their residents may have seen


class ChildStarted(Event, type="session.thread_created"):
    child: str
    borrows: list[str]


class ChildEnded(Event, type="session.thread_status_idle"):
    child: str


class Woken(Input, type="session.woken"):
    """What the session waited for has happened. The model is told nothing."""


class CallHeld(Event, type="tool.call_held"):
    digest: str
    tool: str
    input: Json


class CallApproved(Event, type="tool.call_approved"):
    """The approval is used up."""

    digest: str


class HostBlocked(Event, type="sandbox.host_blocked"):
    host: str


class Downloaded(Step, type="sandbox.download"):
    """Logged before the request is sent."""

    method: str
    url: str


class WorkLeft(Event, type="sandbox.work_left"):
    """The turn ends with changes that were not pushed."""

    problem: str | None = None  # why they are in no checkpoint either


class ProcessesLeft(Event, type="sandbox.processes_left"):
    """Whether a turn has ended with something, such as a server, still running in a sandbox."""

    hand: str
    are_running: bool


class Push(BaseModel):
    repository: str
    commit: str
    unsigned: str | None = None  # the sandbox's commit, where GitHub made a signed twin of it
    before: str | None = None  # the branch's tip until then
    time: float
    forge_time: float | None = None  # the same, by the forge's clock

    def came_after(self, forge_time: float) -> bool:
        return (self.forge_time or self.time) >= forge_time


class Pushed(Event, type="git.pushed"):
    push: Push


class PushRefused(Event, type="git.push_refused"):
    reason: str  # for people: the agent has read it in git's output, with advice


class ApprovedPushEnded(Event, type="git.approved_push_ended"):
    """It is pushed and has its pull request, or else it is left to the agent."""

    repository: str
    commit: str


class PushHeld(Event, type="git.push_held"):
    repository: str
    commit: str
    diff: str
    replaces: str | None = None  # the branch's tip, if the push rewrites its history
    workflows: list[str] = []  # those that it changes


class Check(BaseModel):
    name: str
    outcome: Literal["passed", "failed", "pending", "failed_on_base"]
    is_command: bool = False  # from the config's `verify`


class Verified(Event, type="session.verified"):
    commit: str
    checks: list[Check]
    output: str = ""  # of the commands that failed


class Names(BaseModel):
    """Of tests or files. There may be thousands, so only the first are kept."""

    first: list[str] = []
    count: int = 0

    def __bool__(self) -> bool:
        return self.count > 0


class ProofStarted(Step, type="session.proof_started"):
    commit: str


class Proved(Event, type="session.proof"):
    """What Cowhand saw when it ran the tests with a change and without it. session/proof.py puts it into words."""

    repository: str = ""
    commit: str
    base: str = ""  # the commit that it was compared with
    commands: list[str] = []
    untested: str | None = None  # why there are no results
    is_cut: bool = False  # to the changed tests
    has_names: bool = True  # False: each command counts as one test
    passed: int = 0
    total: int = 0
    proven: Names = Names()  # fail without the change, and pass with it
    is_proven_by_loading: bool = False  # without the change, none of those gets as far as running
    unproven: Names = Names()  # new or changed, and pass either way
    edits_tests: bool = False  # though none can be named as new
    are_edits_unjudged: bool = False  # it edits tests, and the runs do not show how those fare without it
    untried: Names = Names()  # new, and could not be moved onto the base
    broken: Names = Names()
    failing: Names = Names()  # new ones
    removed: Names = Names()
    skipped: Names = Names()
    already_failing: Names = Names()
    flaky: Names = Names()
    runner_files: Names = Names()  # in which the change alters how tests are run
    masked: Names = Names()  # fail once those files are as on the base
    output: str = ""  # of the run, if it is red

    @property
    def is_red(self) -> bool:
        return bool(self.broken or self.failing)


class ProofShown(Event, type="github.proof_shown"):
    """In the pull request's description."""

    commit: str


class Opinion(Event):
    child: str  # the session that gives it
    commit: str | None
    outcome: int | None = None  # the position of the message that has the rubric
    iteration: int = 0  # of that outcome


class OpinionAsked(Opinion, type="session.opinion_asked"):
    pass


class OpinionGiven(Opinion, type="session.opinion_given"):
    asked: int  # the position at which it was
    result: Literal["satisfied", "needs_revision", "max_iterations_reached", "failed"] = "failed"
    explanation: str = ""  # the verdict with its findings, or why there is none
    usage: dict[str, int] = {}


class Pull(BaseModel):
    repository: str
    number: int
    title: str
    url: str
    state: Literal["draft", "ready", "merged", "closed"]
    own: bool = True
    head: str
    base: str
    files: int = 0
    additions: int = 0
    deletions: int = 0
    checks: list[Check] = []
    waiting_for: Literal["checks", "repair", "person", "resolution", "leave_to_merge"] | None = None
    obstacle: str = ""  # why it waits for a person, where no repair could help
    pending_since: float | None = None  # when Cowhand began to wait for this head's checks
    was_ready: bool = False  # a pull request that a person turns back into a draft stays one

    @property
    def is_open(self) -> bool:
        return self.state in ("draft", "ready")


class PullChanged(Event, type="github.pull_request"):
    pull: Pull


class PullWanted(Event, type="github.pull_request_wanted"):
    """The session's pull request is to be opened, or reworded."""

    repository: str
    title: str
    body: str
    base: str | None = None
    replaces: str | None = None  # the digest of a title and description that the agent has read, and may overwrite
    problems: list[str] = []  # where Cowhand asks, and not the agent: a key, so that it asks only once


class PullWritten(Event, type="github.pull_request_written"):
    repository: str
    wanted: int  # the position of the event that asked
    refusal: str | None = None
    kept: list[Literal["title", "body"]] = []  # as somebody else has edited them
    body_digest: str | None = None  # if the body was written


class PullReady(Event, type="github.pull_request_ready"):
    """Once for each pull request: it is out of draft, and nothing stands in its way."""

    repository: str
    number: int
    reviewers: list[str] = []  # those whom the forge has asked for a review


class PullFetched(Event, type="git.pull_request_fetched"):
    """From here on, the session may fetch this commit, though it is on no branch."""

    repository: str
    commit: str


class IssueWriteAsked(Event, type="github.issue_write_asked"):
    """It counts against the request's allowance from now, however long the write waits."""


class IssueChanged(Event, type="github.issue_changed"):
    number: int
    action: Literal["opened", "labeled", "unlabeled", "closed"]
    details: list[str]  # the title, the labels, or the reason


class NoteAnswered(Event, type="github.note_answered"):
    note: int


class ReviewPosted(Event, type="github.review_posted"):
    commit: str
    notes: list[str]  # a digest of each, so that a later review does not repeat it
