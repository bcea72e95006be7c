"""What a person can tell a session that exists already, from somewhere other than its thread."""

from dataclasses import dataclass, field
from typing import Any

from bot.granting import knows_too_much
from bot.prompts import prompt
from bot.repository_files import read_repository_files
from bot.runtime import Bot
from cowhand import events as e
from cowhand.config.repository import Config, ConfigError
from cowhand.prompts import prompt as common_prompt
from cowhand.session.state import State
from cowhand.store.log import Session

LONGEST_MESSAGE = 100_000


@dataclass(frozen=True)
class Approval:
    words: str
    effects: dict[str, Any] = field(default_factory=dict)  # fields of the message that carries it


def approval_for(state: State) -> Approval | None:
    """What approving would mean just now."""
    commits, calls = list(state.held.values()), list(state.held_calls)
    if commits or calls or state.planning:
        words = prompt("standing", kind="approve", commits=commits, calls=calls, plan=not (commits or calls))
        return Approval(words, {"approves": [*commits, *calls]})
    conflicted = [pull for pull in state.pulls.values() if pull.waiting_for == "leave_to_merge"]
    return Approval(prompt("standing", kind="approve_merge", base=conflicted[0].base)) if conflicted else None


def clean(typed: str) -> str:
    return typed.removeprefix("\ufeff").replace("\r\n", "\n").strip()


def message(author: str, words: str, thread: int | None = None, **effects: Any) -> e.UserMessage:
    text = common_prompt("task", author=author, text=words)
    return e.UserMessage(author=author, text=text, summary=words, thread=thread, **effects)


def renewed_config(state: State, latest: Config) -> Config:
    """A session that was started on no thread was given its own budget."""
    return latest if state.origin.thread else latest.model_copy(update={"budget": state.config.budget})


async def reconfigured(bot: Bot, session: Session) -> list[e.Event]:
    """Each request brings the default branch's config. A child or a fork keeps what it was given."""
    state = session.state
    if state.repository.id and await knows_too_much(bot.github, state):
        raise ConfigError("This session has read a private repository, and its own is public now. Start another.")
    if state.repository.id is None or state.origin.ancestors or state.forked_from:
        return []
    files = await read_repository_files(bot.github.of(state.repository))
    now = e.SessionConfigured(
        grant=state.grant,
        config=renewed_config(state, files.config),
        instructions=files.instructions,
        pull_request_template=files.pull_request_template,
    )
    before = await bot.log.get_latest(session.id, state, e.SessionConfigured)
    return [] if before and before.model_dump() == now.model_dump() else [now]
