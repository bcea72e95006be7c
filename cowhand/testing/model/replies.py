"""What a script answers with."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from cowhand.testing.model.request import Json, Request


@dataclass(frozen=True)
class Reply:
    blocks: tuple[Json, ...] = ()
    stop_reason: str | None = None
    """Inferred when not given. One that means "out of room" cuts a final tool call in half."""
    stop_details: Json | None = None
    delay: float = 0
    """Seconds before anything is sent."""
    pause: float = 0
    """Seconds in the middle of the last block."""
    ping_seconds: float | None = None
    """How often a ping is sent during the pause."""
    output_tokens: int | None = None
    """More than the request's `max_tokens` cuts the reply off."""
    thinking: Literal["signed", "empty", "redacted", "none"] = "signed"

    def but(self, **options: Any) -> "Reply":
        """The same reply with other options: `bash("ls").but(stop_reason="max_tokens")`."""
        return replace(self, **options)

    def __add__(self, other: "Reply") -> "Reply":
        chosen = {f.name: value for f in fields(other) if (value := getattr(other, f.name)) != f.default}
        return self.but(**chosen | {"blocks": self.blocks + other.blocks})


def say(text: str, **options: Any) -> Reply:
    return Reply(({"type": "text", "text": text},) if text else (), **options)


def call(tool_name: str, /, **input: Any) -> Reply:
    return Reply(({"type": "tool_use", "name": tool_name, "input": input},))


def bash(command: str) -> Reply:
    return call("bash", command=command)


def search(query: str, pages: dict[str, str]) -> Reply:
    """The API's own web search, which has found these titles by URL."""
    found = [
        {"type": "web_search_result", "url": url, "title": title, "encrypted_content": "sealed" * 2000}
        for url, title in pages.items()
    ]
    use = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": query}}
    return Reply((use, {"type": "web_search_tool_result", "tool_use_id": use["id"], "content": found}))


def refuse(category: str | None = "cyber", explanation: str | None = None) -> Reply:
    details = {"type": "refusal", "category": category, "explanation": explanation}
    return Reply(stop_reason="refusal", stop_details=details)


def in_order(*replies: Reply | Callable[[Request], Reply]) -> Callable[[Request], Reply]:
    """A script with no memory, so that a retry or a resumed session gets the same reply."""

    def script(request: Request) -> Reply:
        reply = replies[request.step] if request.step < len(replies) else say("Done.")
        return reply(request) if callable(reply) else reply

    return script
