"""A command counts only when it is the whole message: "stop using tabs" is an instruction."""

import re
from typing import NamedTuple

from bot.text.mentions import calls_bot, request_text

_TALK_ABOUT_A_PLAN = r"\s+(?:\w\s+)?(?:is|was|has|looks|sounds|seems|works|approved|accepted|lgtm|ok|okay)\b"
FORMS = {
    "stop": r"stop",
    "retry": r"retry",
    "approve": r"approve",
    "status": r"status\??",
    "help": r"help\??",
    "review": r"review(?:\s+(again|it|this|(?:this|the|my)\s+(?:pr|pull\s+request)))?",
    "budget": r"budget(?:[:=\s]+([-$]*\s?[\d.,]*\d\$?)(?:\s*(?:usd|dollars))?)?",
    "allow": r"allow:?\s+[`<]?([^\s.:]{0,63}[.:]\S{0,300}?)[`>]?",
    "plan": rf"plan(?!{_TALK_ABOUT_A_PLAN})(?:[*_`]{{0,3}}[:,.!]?\s.*)?",
}
PATTERNS = {
    name: re.compile(
        rf"(?:please,?\s+)?[*_`]{{0,3}}{form}(?:,?\s+please)?[*_`.!\u2026]{{0,9}}", re.IGNORECASE | re.DOTALL
    )
    for name, form in FORMS.items()
}
# What is left of a reply by e-mail once its quotation is gone.
ATTRIBUTION = re.compile(r"\nOn [^\n]{1,200}\n?[^\n]{0,200}wrote:\Z")


class Command(NamedTuple):
    name: str
    argument: str = ""


def parse_command(text: str, slug: str, is_pull_request: bool = True) -> Command | None:
    if not calls_bot(text, slug):
        return None
    words = ATTRIBUTION.sub("", request_text(text, slug)).strip()
    for name, pattern in PATTERNS.items():
        if match := pattern.fullmatch(words):
            command = Command(name, *match.groups(""))
            is_about_an_issue = name == "review" and command.argument and not is_pull_request
            return None if is_about_an_issue else command
    return None
