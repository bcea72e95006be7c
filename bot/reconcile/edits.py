"""What other people have written into a pull request's title and description is not overwritten unseen."""

import asyncio
from dataclasses import dataclass
from typing import Literal

from bot.forge.model import Thread
from bot.forge.protocol import Repo
from bot.reading.selection import bot_name
from bot.reading.threads import digest_of
from bot.text.descriptions import digest_of_words

Part = Literal["title", "body"]


@dataclass(frozen=True, kw_only=True)
class Draft:
    title: str
    body: str
    replaces: str | None  # the digest of what the agent has read, and means to replace
    last_written: str | None  # the digest of the body that Cowhand last wrote. Release 0.1.0 kept none.


async def edited_by_others(repo: Repo, number: int, us: str, draft: Draft) -> list[Part]:
    """The parts in which writing the draft would undo an edit."""
    thread, history = await asyncio.gather(repo.thread(number), repo.history(number))
    if thread is None or digest_of(thread) == draft.replaces:
        return []
    parts: list[Part] = []
    renamers = [act.actor.login for act in history if act.kind == "renamed"]
    if renamers and renamers[-1] != us and thread.title != draft.title:
        parts.append("title")
    if digest_of_words(thread.body) != digest_of_words(draft.body) and await _was_edited(repo, thread, us, draft):
        parts.append("body")
    return parts


async def _was_edited(repo: Repo, thread: Thread, us: str, draft: Draft) -> bool:
    if draft.last_written:
        return digest_of_words(thread.body) != draft.last_written
    edit = await repo.last_edit(thread.number)  # which may name a bot without its suffix
    return edit is not None and (edit.editor.is_person or bot_name(edit.editor.login) != bot_name(us))
