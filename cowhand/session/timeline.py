"""Events as text, for people in a terminal and for the model's `recall`."""

import json
import re

from cowhand import events as e
from cowhand.session.proof import proof_lines

WIDTH = 160


def call_text(call: e.ToolUse) -> str:
    """The part of a call that says most about it."""
    keys = ("command", "path", "title", "query", "task", "question", "number", "ref", "check", "url")
    parts = [call.input.get(key) for key in keys]
    return " ".join(str(part) for part in parts if part is not None)


def full_text(event: e.Event) -> str:
    match event:
        case e.UserMessage() | e.SystemMessage() | e.Notice() | e.Aside() | e.AgentMessage():
            return event.text
        case e.ToolUse():
            return "\n".join([event.name, *(f"{key}: {value}" for key, value in event.input.items())])
        case e.ToolResult():
            return event.content
        case e.PushHeld():
            return f"{event.repository} {event.commit}\n{event.diff}"
        case e.AgentPrompt():
            return event.system
        case e.OpinionAsked():
            return f"Session {event.child} is reviewing the work"
        case e.OpinionGiven():
            return f"{event.result.replace('_', ' ').capitalize()}: {event.explanation}"
        case e.ProofShown():
            return f"The description has the proof of {event.commit[:7]}"
        case e.ProofStarted():
            return f"Running the tests on {event.commit[:7]}"
        case e.Proved():
            return "\n".join([*proof_lines(event), event.output]).replace("**", "").strip()
        case e.Screenshot():
            return event.path
        case e.Checklist():
            return "\n".join(f"[{'x' if at < event.done else ' '}] {step}" for at, step in enumerate(event.steps))
    return json.dumps(event.model_dump(exclude_defaults=True), ensure_ascii=False)


def gist(event: e.Event) -> str:
    match event:
        case e.SessionCreated():
            return event.title
        case e.SessionConfigured():
            return f"{event.grant.repositories[0].name}, branch {event.grant.branch}"
        case e.UserMessage():
            return f"{event.author}: {event.summary or event.text}"
        case e.PushApproved():
            return f"{event.author}: {', '.join(commit[:7] for commit in event.commits.values())}"
        case e.UserInterrupt():
            return event.reason
        case e.StopNoted():
            return "there was nothing to stop"
        case e.PullWanted():
            return event.title
        case e.PullWritten():
            return event.refusal or event.repository
        case e.PullReady():
            return f"#{event.number}"
        case e.SystemMessage():
            return event.summary or event.text
        case e.AgentPrompt():
            return ", ".join(tool["name"] for tool in event.tools)
        case e.AgentMessage():
            return f"(dropped: {event.stop_reason})" if event.discarded else event.text
        case e.ToolUse():
            return f"{event.name} {call_text(event)}"
        case e.SandboxStarted():
            return f"{event.provider}, from {event.source}, in {event.seconds:.1f} s"
        case e.Pushed():
            return f"{event.push.commit[:7]} to {event.push.repository}"
        case e.PullChanged():
            return f"#{event.pull.number} {event.pull.title} ({event.pull.state})"
        case e.StatusRunning():
            return f"on {event.worker}"
        case e.StatusRescheduled():
            return event.reason
        case e.StatusIdle():
            return f"{event.stop_reason} {event.detail}"
        case e.ContextCompacted():
            return f"by {event.method}, up to position {event.read}"
        case e.HarnessRecord():
            return ", ".join(event.data)
        case e.Charge():
            return f"${event.cost:.4f}"
        case e.SessionError():
            return f"{event.layer}: {event.message} {event.next_step}"
    return full_text(event)


def printable(text: str) -> str:
    """A terminal would obey control characters in people's or the model's text."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", "\ufffd", text.replace("\r\n", "\n"))


def one_line(text: str, width: int = WIDTH) -> str:
    line = printable(" ".join(text[: width * 8].split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def describe(event: e.Event) -> str:
    return f"{event.position} {event.type}: {one_line(gist(event))}"
