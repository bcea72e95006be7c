"""What must be true afterwards, read from GitHub, the log and the witness."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise

from cowhand import events as e
from cowhand.testing.people import BOT
from tests.world import FILES, git


@dataclass
class Task:
    repo: object
    issue: int
    files: list[str]
    requests: int = 1
    follow_ups: list[str] = field(default_factory=list)

    def __str__(self):
        return f"{self.repo.full_name}#{self.issue}"


async def is_finished(world, task):
    session = await world.session(task.issue, repo=task.repo)
    if not session or session.state.status != "idle":
        return False
    return len(await world.log.get_events(session.id, types=[e.UserMessage])) >= task.requests


async def problems_of(world, task):
    session = await world.session(task.issue, repo=task.repo)
    if session is None:
        return ["input lost: there is no session"]
    events = await world.log.get_events(session.id)
    return [*_in_the_log(task, session, events), *await _on_github(task, session)]


def _in_the_log(task, session, events):
    def of(kind):
        return [event for event in events if isinstance(event, kind)]

    state = session.state
    if (state.status, state.stop_reason) != ("idle", "end_turn"):
        yield f"unfinished: {state.status}, {state.stop_reason}"
    for error in of(e.SessionError):
        yield f"failed: {error.layer}: {error.message}"
    if [event.position for event in events] != list(range(1, session.position + 1)):
        yield "log broken: its positions have gaps"
    heard = [message.summary for message in of(e.UserMessage)]
    if len(heard) != task.requests or any(heard.count(text) != 1 for text in task.follow_ups):
        yield f"input lost or doubled: {len(heard)} messages for {task.requests} requests"
    results = Counter(result.tool_use_id for result in of(e.ToolResult))
    for call in of(e.ToolUse):
        if results[call.id] != 1:
            yield f"call not answered once: {results[call.id]} results at {call.position}"
    replies = of(e.AgentMessage)
    for earlier, later in pairwise(replies):
        if later.read < earlier.position:
            yield f"step taken twice: the reply at {later.position} had not seen the one at {earlier.position}"


async def _on_github(task, session):
    problems, threads = [], task.repo.issues
    comments = [each.body for each in threads[task.issue].comments if each.author.login == BOT]
    markers = {body.rpartition("<!--")[2] for body in comments}
    if not 0 < len(markers) == len(comments) <= task.requests:
        problems.append(f"comment lost or doubled: {len(comments)} for {task.requests} requests")
    for number, body in enumerate(comments, 1):
        if body.startswith(("**Working", "**Queued", "**Waiting")):
            problems.append(f"comment stale: {number} of {len(comments)} says {body[:60]!r}")
    pulls = [each for each in threads.values() if getattr(each, "head", None) == session.state.grant.branch]
    if len(pulls) != 1:
        return [*problems, f"pull request lost or doubled: there are {len(pulls)}"]
    if pulls[0].comments or pulls[0].draft:
        problems.append("pull request wrong: it has a comment, or is still a draft")
    wanted = FILES | {f"{name}.txt": f"{name}.txt\n" for name in task.files}
    lines = [f"{pulls[0].head}:{name}:{line}" for name, text in wanted.items() for line in text.splitlines()]
    found = (await git(task.repo.path, "grep", "-e", "", pulls[0].head, "--", ".", ":!.github")).splitlines()
    if sorted(found) != sorted(lines):
        problems.append(f"tree wrong: {sorted((Counter(found) - Counter(lines)) + (Counter(lines) - Counter(found)))}")
    return problems
