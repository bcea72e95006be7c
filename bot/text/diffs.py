"""Which lines of a diff can take a review note."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

HUNK_HEADER = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")


class Hunk(NamedTuple):
    left: frozenset[int]
    """Deleted lines, numbered as in the old file."""
    right: range
    """Added and context lines, numbered as in the new file."""


def commentable_lines(diff: str) -> dict[str, list[Hunk]]:
    """Hunks by GitHub's path: the new one, unless deleted. Binary and merely moved files have none."""
    hunks_by_path: dict[str, list[Hunk]] = {}
    for section in re.split(r"(?m)^diff --git ", diff.removeprefix("\ufeff"))[1:]:
        lines = iter(section.removesuffix("\n").split("\n"))
        names = next(lines).removesuffix("\r")
        # Names may hold spaces, but the two are equally long unless a later line gives the new one.
        path = _unquoted(names[len(names) // 2 + 1 :]).removeprefix("b/")
        hunks = []
        for line in lines:
            if line.startswith(("rename to ", "copy to ")):
                path = _unquoted(line.removesuffix("\r").split(" ", 2)[2])
            elif header := HUNK_HEADER.match(line):
                hunks.append(_read_hunk(header, lines))
        hunks_by_path.setdefault(path, []).extend(hunks)
    return hunks_by_path


def fits(
    hunks_by_path: Mapping[str, Sequence[Hunk]],
    path: str,
    line: int,
    side: Literal["LEFT", "RIGHT"],
    start_line: int | None = None,
) -> bool:
    """Whether GitHub would accept a note there, with `start_line` on the same side."""
    if side not in ("LEFT", "RIGHT") or (start_line is not None and start_line >= line):
        return False
    sides = (hunk.left if side == "LEFT" else hunk.right for hunk in hunks_by_path.get(path, ()))
    return any(line in lines and (start_line is None or start_line in lines) for lines in sides)


def _read_hunk(header: re.Match[str], lines: Iterator[str]) -> Hunk:
    old, old_count, new, new_count = (int(number) for number in header.groups("1"))
    old_end, new_start, new_end = old + old_count, new, new + new_count
    deleted = set()
    while (old < old_end or new < new_end) and (line := next(lines, None)) is not None:
        if line.startswith("-"):
            deleted.add(old)
        old += not line.startswith(("+", "\\"))
        new += not line.startswith(("-", "\\"))
    return Hunk(frozenset(deleted), range(new_start, new))


def _unquoted(name: str) -> str:
    if not (len(name) > 1 and name[0] == name[-1] == '"'):
        return name
    escaped = name[1:-1].encode(errors="surrogateescape")
    return re.sub(rb"\\([0-3][0-7]{2}|.)", _unescaped, escaped).decode(errors="replace")


def _unescaped(escape: re.Match[bytes]) -> bytes:
    if len(escape[1]) == 3:
        return bytes([int(escape[1], 8)])
    return escape[1].translate(bytes.maketrans(b"abtnvfr", b"\a\b\t\n\v\f\r"))
