"""What Cowhand writes on GitHub. Other people's and the model's text goes through one of these filters."""

import re
from functools import partial

from bot.text.markdown import spans
from bot.text.outgoing import code, defuse, fenced, fit, plain
from cowhand import events as e
from cowhand.session.proof import proof_lines
from cowhand.templates import Templates

BLANK_LINES = re.compile(r"\n(?:[ \t]*\n){2,}")


def listed(proof: e.Proved) -> str:
    lines = proof_lines(proof, code=partial(code, limit=100), plain=partial(plain, limit=300))
    return "\n".join(f"- {line}" for line in lines)


_templates = Templates("bot", "posts", code=code, defuse=defuse, fenced=fenced, fit=fit, plain=plain, listed=listed)


def post(template: str, /, **values: object) -> str:
    return tidy(_templates(template, **values))


def tidy(text: str) -> str:
    """One blank line in place of several, except in code."""
    blocks = [span for span in spans(text) if span.kind == "code_block"]

    def shortened(run: re.Match[str]) -> str:
        return run[0] if any(block.start <= run.start() and run.end() < block.end for block in blocks) else "\n\n"

    return BLANK_LINES.sub(shortened, text)
