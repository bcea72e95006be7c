"""What one status comment says: a fold over the events that follow a request."""

from typing import Literal

from pydantic import BaseModel

from bot.pulls import is_open
from cowhand import events as e
from cowhand.session.timeline import call_text

FOLDED = [kind for kind in e.TYPES.values() if kind not in (e.ToolResult, e.HarnessRecord, e.AgentPrompt)]
LONGEST_ANSWER = 40_000
LONGEST_DIFF = 45_000


class Report(BaseModel):
    position: int = 0  # of the request
    threads: list[int] = []
    askers: list[str] = []
    status: Literal["queued", "running", "rescheduling", "idle"] = "idle"
    since: float = 0  # when the latest turn began, or once idle, ended
    seconds: float = 0  # of the turns that have ended
    steps: int = 0
    activity: str = ""
    waiting: str = ""
    ending: e.StatusIdle | None = None
    error: e.SessionError | None = None
    answers: list[str] = []
    remark: str | None = None  # its last word on a repair or a conflict, once one has woken it
    question: str = ""
    planning: bool = False
    held: dict[str, e.PushHeld] = {}
    held_calls: dict[str, e.CallHeld] = {}
    pushes: dict[str, str] = {}
    pulls: dict[str, e.Pull] = {}
    delivers: bool = False  # this request led to commits or a pull request
    is_continued: bool = False  # a later comment took over while this one still waited for something
    reviewed: bool = False
    refusal: str = ""
    work_left: e.WorkLeft | None = None
    blocked_hosts: list[str] = []
    untested: bool = False
    host_tools: bool = False
    unread_image_urls: list[str] = []

    def add(self, event: e.Event) -> None:
        match event:
            case e.UserMessage():
                self.threads += {event.thread or 0} - {0, *self.threads}
                self.askers += {event.author} - {*self.askers}
                self.unread_image_urls = [*self.unread_image_urls, *event.unread_image_urls][:20]
                self.planning = (self.planning or event.plan_only) and not event.approves_plan
                self.held, self.held_calls, self.question, self.remark = {}, {}, "", None
                self._reopen(event)
            case e.SystemMessage():
                self._reopen(event)
                self.activity, self.remark = event.summary, ""
            case e.StatusRunning():
                self._reopen(event)
                self.status, self.work_left = "running", None
            case e.StatusRescheduled():
                self.status, self.waiting = "rescheduling", event.reason
            case e.StatusIdle():
                self.status, self.ending = "idle", event
                self.seconds, self.since = self.seconds + event.at - self.since, event.at
            case e.SessionError():
                self.error = event
            case e.AgentMessage(discarded=False) if event.stop_reason not in ("tool_use", "pause_turn"):
                self._say(event.text[:LONGEST_ANSWER])
            case e.ToolUse():
                self.steps, self.activity = self.steps + 1, call_text(event)[:200] or event.name
            case e.QuestionAsked():
                self.question = event.question
            case e.SandboxStarted():
                self.untested, self.host_tools = event.setup_failed, event.provider == "bubblewrap"
            case e.HostBlocked():
                self.blocked_hosts += {event.host} - {*self.blocked_hosts}
            case e.WorkLeft():
                self.work_left = event
            case e.PushRefused():
                self.refusal = event.reason
            case e.PushHeld():
                self.held[event.repository] = event.model_copy(update={"diff": event.diff[: LONGEST_DIFF + 1]})
            case e.CallHeld():
                self.held_calls[event.digest] = event
            case e.Pushed():
                self._push(event.push)
            case e.PullChanged():
                known, pull = self.pulls.get(event.pull.repository), event.pull
                self.delivers |= pull.own and (known is None or known.number != pull.number)
                self.pulls[pull.repository] = pull
            case e.ReviewPosted():
                self.reviewed = True

    def _say(self, text: str) -> None:
        if self.remark is not None:
            self.remark = text
        elif text.strip():
            self.answers = [*self.answers[-4:], text]

    def _push(self, push: e.Push) -> None:
        name = push.repository
        self.pushes[name], self.refusal, self.delivers = push.commit, "", True
        self.held.pop(name, None)
        if (pull := self.pulls.get(name)) and pull.head != push.commit and is_open(pull):
            self.pulls[name] = pull.model_copy(update={"checks": [], "waiting_for": "checks"})

    def tells_of(self, pull: e.Pull) -> bool:
        return pull.repository in self.pulls and self.pulls[pull.repository].number == pull.number

    def _reopen(self, event: e.Event) -> None:
        if self.status == "idle":
            self.status, self.since = "queued", event.at
            self.ending = self.error = self.work_left = None


class Reports(BaseModel):
    """The latest request's report, and on each thread the last one before it that told of a pull request."""

    current: Report = Report()
    earlier: list[Report] = []

    def add(self, event: e.Event) -> list[Report]:
        """Returns the reports that changed."""
        if self.current.status == "idle":
            self._turn_to(event)
        changed = [self.current]
        if isinstance(event, e.PullChanged):
            changed += [report for report in self.earlier if report.tells_of(event.pull)]
        for report in changed:
            report.add(event)
        if self.current.delivers:
            for report in [each for each in self.earlier if {*each.threads} <= {*self.current.threads}]:
                self.earlier.remove(report)
                report.is_continued = any(pull.waiting_for for pull in report.pulls.values())
                changed += [report] * report.is_continued
        return changed

    def _turn_to(self, event: e.Event) -> None:
        """A person's request gets a new report. A repair goes on in the one that delivered the work."""
        last = self.current
        if isinstance(event, e.UserMessage):
            self.earlier += [last] if last.delivers else []
            self.current = Report(
                position=event.position, pulls=dict(last.pulls), planning=last.planning, untested=last.untested
            )
            was_cut_short = last.ending is not None and last.ending.stop_reason != "end_turn"
            self.current.delivers = last.delivers and was_cut_short and bool(last.pulls)  # this one finishes the job
        elif isinstance(event, e.SystemMessage) and not last.delivers and self.earlier:
            self.current = self.earlier.pop()
