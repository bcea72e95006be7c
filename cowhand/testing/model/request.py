"""A request as a script sees it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

Json = dict[str, Any]


def blocks_of(content: str | list[Json] | None) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _texts(content: str | list[Json] | None) -> Iterator[str]:
    for block in blocks_of(content):
        if block["type"] == "text":
            yield block["text"]
        elif block["type"] == "tool_result":
            yield "\n".join(_texts(block.get("content")))


@dataclass
class Request:
    body: Json = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    arrived: float
    tokens: int = 0
    """The size of the prompt."""
    lifetime_step: int = 0
    """Like `step`, but counting the assistant messages that a compaction block stands for."""

    @cached_property
    def betas(self) -> set[str]:
        return {name.strip() for name in self.headers.get("anthropic-beta", "").split(",")}

    @cached_property
    def step(self) -> int:
        return sum(message["role"] == "assistant" for message in self.body["messages"])

    @property
    def system(self) -> str:
        return "\n".join(_texts(self.body.get("system")))

    @property
    def text(self) -> str:
        users = (message for message in self.body["messages"] if message["role"] == "user")
        return "\n".join(text for message in users for text in _texts(message["content"]))

    @property
    def last_text(self) -> str:
        return "\n".join(_texts(self._last_user_turn()))

    @property
    def last_results(self) -> list[str]:
        return list(_texts([block for block in self._last_user_turn() if block["type"] == "tool_result"]))

    @property
    def tool_names(self) -> list[str]:
        return [tool["name"] for tool in self.body.get("tools", []) if "name" in tool]

    def _last_user_turn(self) -> list[Json]:
        """Consecutive user messages are one turn, as the API merges them."""
        blocks: list[Json] = []
        for message in reversed(self.body["messages"]):
            if message["role"] == "user":
                blocks = blocks_of(message["content"]) + blocks
            elif blocks:
                break
        return blocks
