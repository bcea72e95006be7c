"""A post ends with a hidden marker, by which a retry can tell whether it was made already."""

import hashlib
from collections.abc import Iterable

from bot.forge.model import Comment
from bot.text.outgoing import fit

LONGEST_BODY = 65_000


def marked(body: str, key: str) -> str:
    return f"{fit(body, LONGEST_BODY)}\n\n{marker(key)}"


def marker(key: str) -> str:
    return f"<!-- cowhand:{hashlib.sha256(key.encode()).hexdigest()[:20]} -->"


def find_marked(comments: Iterable[Comment], login: str, key: str) -> Comment | None:
    """Anyone can type a marker, so it counts only in Cowhand's own posts."""
    return next((each for each in comments if each.author.login == login and each.body.endswith(marker(key))), None)
