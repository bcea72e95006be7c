"""A long text, such as a log or a web page, as the model reads it: numbered, quoted, and a page at a time."""

from collections.abc import Iterable, Iterator

PAGE_CHARACTERS = 16_000
PAGE_LINES = 300
WIDTH = 2000  # a longer line counts as several
AROUND_A_MATCH = 2


def page_of(text: str, search: str | None = None, line: int | None = None) -> str:
    lines = [each[at : at + WIDTH] for each in text.splitlines() for at in range(0, len(each) or 1, WIDTH)]
    first = (line or 1) - 1
    if first >= len(lines):
        return f"[It has {len(lines)} lines.]"
    if not search:
        shown, following = _fill(lines, range(first, len(lines)))
        heading = f"[{len(lines)} lines]"
    else:
        wanted = search.casefold()
        matches = [index for index in range(first, len(lines)) if wanted in lines[index].casefold()]
        shown, following = _fill(lines, _with_neighbours(matches, first, len(lines)))
        heading = f"[{len(lines)} lines. Matches{f' from line {line}' if first else ''}: {len(matches)}]"
    ending = [] if following is None else [f"[There is more. Ask again with line={following + 1}.]"]
    return "\n".join([heading, *shown, *ending])


def _with_neighbours(matches: list[int], first: int, count: int) -> Iterator[int]:
    for match in matches:
        stop = min(match + AROUND_A_MATCH + 1, count)
        yield from range(max(match - AROUND_A_MATCH, first), stop)
        first = stop


def _fill(lines: list[str], indexes: Iterable[int]) -> tuple[list[str], int | None]:
    """The rows of a page, and the index at which the next page starts."""
    rows: list[str] = []
    room = PAGE_CHARACTERS
    for index in indexes:
        row = f"> {index + 1}: {lines[index]}"
        room -= len(row) + 1
        if room < 0 or len(rows) == PAGE_LINES:
            return rows, index
        rows.append(row)
    return rows, None
