"""What one status comment says: a fold over the events that follow a request."""

from typing import Literal

from pydantic import BaseModel

from cowhand import events as e
from cowhand.timeline import call_text

FOLDED = [kind for kind in e.TYPES.values() if kind not in (e.ToolResult, e.HarnessRecord, e.AgentPrompt)]
LONGEST_ANSWER = 40_000
LONGEST_DIFF = 45_000


class Report(BaseModel):
    position: int = 0  # of the request
    threads: list[int] = []
    askers: list[str] = []
    status: Literal["queued", "running", "rescheduling", "idle"] = "idle"
    since: float = 0
    seconds: float = 0
    steps: int = 0
    activity: str = ""
    waiting: str = ""
    ending: e.StatusIdle | None = None
    error: e.SessionError | None = None
    answers: list[str] = []
    question: str = ""
    planning: bool = False
    held: dict[str, e.PushHeld] = {}
    pushes: dict[str, str] = {}
    pulls: dict[str, e.Pull] = {}
    delivers: bool = False
    reviewed: bool = False
    refusal: str = ""
    work_left: e.WorkLeft | None = None
    blocked_hosts: list[str] = []
    untested: bool = False
    host_tools: bool = False
    unread_images: int = 0

    def add(self, event: e.Event) -> None:
        match event:
            case e.UserMessage():
                self.threads += {event.thread or 0} - {0, *self.threads}
                self.askers += {event.author} - {*self.askers}
                self.unread_images += event.unread_images
                self.planning = (self.planning or event.plan_only) and event.approves is None
                self.held, self.question = {}, ""
                self._reopen(event)
            case e.SystemMessage():
                self._reopen(event)
                self.activity, self.answers = event.summary, []
            case e.StatusRunning():
                self._reopen(event)
                self.status = "running"
            case e.StatusRescheduled():
                self.status, self.waiting = "rescheduling", event.reason
            case e.StatusIdle():
                self.status, self.ending = "idle", event
                self.seconds += event.at - self.since
            case e.SessionError():
                self.error = event
            case e.AgentMessage(discarded=False) if event.stop_reason not in ("tool_use", "pause_turn"):
                self.answers = [*self.answers[-4:], event.text[:LONGEST_ANSWER]]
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
            case e.Pushed():
                self.pushes[event.push.repository], self.refusal, self.delivers = event.push.commit, "", True
                self.held.pop(event.push.repository, None)
            case e.PullChanged():
                self.pulls[event.pull.repository] = event.pull
            case e.ReviewPosted():
                self.reviewed = True

    def _reopen(self, event: e.Event) -> None:
        if self.status == "idle":
            self.status, self.since = "queued", event.at
            self.ending = self.error = self.work_left = None


class Reports(BaseModel):
    """The latest request's report, and an earlier one that still tells of the pull request."""

    current: Report = Report()
    delivery: Report | None = None

    def add(self, event: e.Event) -> list[Report]:
        """Returns the reports that changed."""
        current = self.current
        if isinstance(event, e.UserMessage) and current.status == "idle":
            self.delivery = current if current.delivers else self.delivery
            self.current = Report(
                position=event.position, pulls=dict(current.pulls), planning=current.planning, untested=current.untested
            )
        elif isinstance(event, e.SystemMessage) and current.status == "idle" and self.delivery:
            self.current, self.delivery = self.delivery, None
        elif isinstance(event, e.Pushed):
            self.delivery = None
        elif isinstance(event, e.PullChanged):
            known = current.pulls.get(event.pull.repository)
            if event.pull.own and (known is None or known.number != event.pull.number):
                current.delivers, self.delivery = True, None
        changed = [self.current]
        if self.delivery and isinstance(event, e.PullChanged):
            changed.append(self.delivery)
        for report in changed:
            report.add(event)
        return changed
