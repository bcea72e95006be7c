"""Tells the model where things stand, in the conversation.

The system prompt cannot. It never changes once it is logged, and a repository's sessions share its place in the
prompt cache only while it holds nothing of their own.
"""

import hashlib
from datetime import UTC, datetime

from cowhand import events as e
from cowhand.session.state import State
from cowhand.tools import ReadGuide
from worker.prompts import prompt
from worker.session import LeasedSession

# After any of these, the model may know less than it should.
OCCASIONS = (e.UserMessage, e.SystemMessage, e.SessionConfigured, e.ContextCompacted)


async def briefing_for(session: LeasedSession, logged: e.AgentPrompt) -> e.Briefing | None:
    """None if the model knows it all. `logged` may be about to be logged."""
    state = session.state
    configured = await session.log.get_latest(session.id, state, e.SessionConfigured)
    assert configured
    if not logged.offers(ReadGuide.name):
        configured.skills = {}
    parts = {
        "facts": _facts(state, configured, session.log.clock()),
        "instructions": prompt("instructions", configured=configured, config=state.config),
        "template": prompt("template", configured=configured) if _can_push(state) else "",
    }
    digests = {name: hashlib.sha256(text.encode()).hexdigest()[:12] for name, text in parts.items()}
    is_first = e.AgentPrompt.type not in state.latest
    if is_first:
        changed = ["facts"]
    elif last := await _last_briefing(session):
        changed = [name for name in parts if digests[name] != last.digests.get(name)]
    else:
        changed = [name for name, text in parts.items() if not _holds(logged.system, text)]
    if not changed:
        return None
    return e.Briefing(text=prompt("briefing", parts=parts, changed=changed, is_first=is_first), digests=digests)


async def _last_briefing(session: LeasedSession) -> e.Briefing | None:
    """Of those that the model's context still holds."""
    start = session.state.position_of(e.ContextCompacted) + 1
    briefings = await session.log.get_events(session.id, start, types=[e.Briefing])
    return next((each for each in reversed(briefings) if isinstance(each, e.Briefing)), None)


def _holds(system: str, part: str) -> bool:
    """Word for word, however an earlier release spaced them."""
    return " ".join(part.split()) in " ".join(system.split())


def _can_push(state: State) -> bool:
    return state.repository.writable and not state.origin.ancestors


def _facts(state: State, configured: e.SessionConfigured, now: float) -> str:
    return prompt(
        "facts",
        today=datetime.fromtimestamp(now, UTC).strftime("%A, %Y-%m-%d"),
        can_push=_can_push(state),
        is_review=state.is_review and not state.is_triage,
        grant=state.grant,
        base=state.base_of(state.repository),
        others=[each.name for each in state.grant.repositories[1:] if not each.submodule],
        config=state.config,
        holds_workflows=configured.holds_workflows,
        hosts=list(dict.fromkeys([*state.config.network, *state.allowed_hosts])),
    )
