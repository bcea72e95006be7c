import json
from datetime import UTC, datetime

from cowhand.templates import Templates


def _named(name: str) -> str:
    """People choose the names of files, branches, labels and checks, so one is always in quotes, on one line."""
    return json.dumps(name[:300], ensure_ascii=not name.isprintable())


def _when(seconds: int) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"


prompt = Templates("bot", "prompts", named=_named, when=_when)
