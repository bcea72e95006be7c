"""The part of a GitHub Actions job log that says why it failed.

Logs run to tens of megabytes: they are searched with `str.find`, and only candidate lines are cleaned.
"""

import heapq
import re
from collections.abc import Iterable, Iterator
from itertools import islice

from bot.text.invisible import without_invisible

STEP = "##[group]Run "
ERROR = "##[error]"
CLEAN_UP = ("Post job cleanup.", "Cleaning up orphan processes")
GAP = "[…]"
MAX_STEPS = 3
MAX_LINE = 400
TIMESTAMP = re.compile(r"\A\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z ?")
ANSI = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)?|[ -/]*[0-~])")
HINTS = ("rror", "ERR", "FAIL", "fatal", "panic", "Traceback", "Exception", "not ok", "●", "✕", "✗")
TROUBLE = re.compile(
    r"##\[error\]|(?<![\w/.-])(?:[Ee]rror|fatal|panic)(?::|\[| [A-Z]+\d)|\w(?:Error|Exception)(?::|$)"
    r"|\b(?:ERROR|ERR!|FAIL(?:ED|URE)?\b|Traceback|panicked)|^\s*(?:not ok|[●✕✗]|\d+:\d+\s+error) "
)

Line = tuple[int, int]


def useful_part(log: str, limit: int = 6000) -> str:
    steps = _failing_steps(log) or [(0, _next(log, CLEAN_UP, 0) or len(log))]
    share = limit // len(steps) - 2
    return "\n\n".join(_excerpt(log, start, end, share) for start, end in steps).strip()[: max(limit, 0)]


def _failing_steps(log: str) -> list[tuple[int, int]]:
    """Each step with an error, up to its last one. Errors in the clean-up count only if there is no other."""
    steps: list[tuple[int, int]] = []
    at = 0
    while len(steps) < MAX_STEPS and (error := log.find(ERROR, at)) >= 0:
        opening = max(log.rfind(STEP, 0, error), log.rfind(CLEAN_UP[0], 0, error))
        if steps and opening >= 0 and log.startswith(CLEAN_UP[0], opening):
            break
        end = max(_next(log, (STEP, *CLEAN_UP), _line_at(log, error)[1]), error + 1)
        steps.append((_line_at(log, max(opening, 0))[0], end))
        at = end
    return steps


def _next(log: str, markers: Iterable[str], start: int) -> int:
    """Where the next line with one of the markers starts, or else the end of the log."""
    places = [place for marker in markers if (place := log.find(marker, start)) >= 0]
    return _line_at(log, min(places))[0] if places else len(log)


def _excerpt(log: str, start: int, end: int, limit: int) -> str:
    kept: dict[Line, str] = {}
    room = limit

    def keep(lines: Iterable[Line], allowance: int) -> None:
        nonlocal room
        floor = max(room - allowance, 0)
        for line in lines:
            if line not in kept:
                text = _cleaned(log, line, min(MAX_LINE, limit // 3))
                touches = log[line[0] - 1 : line[0]] == "" or line[0] - 1 in ends or line[1] + 1 in starts
                cost = len(text) + 1 + (0 if touches else len(GAP) + 1)
                if room - cost < floor:
                    return
                room -= cost
                kept[line] = text
                starts.add(line[0])
                ends.add(line[1])

    starts: set[int] = set()
    ends: set[int] = set()
    command, output = _command(log, start, end)
    keep(command, limit // 5)
    keep(_backwards(log, output, end), limit * 2 // 5)
    keep(_around_trouble(log, output, end), room)
    keep(_backwards(log, output, end), room)
    parts, reached = [], start
    for line, text in sorted(kept.items()):
        if line[0] > reached and line[0] != output:
            parts.append(GAP)
        parts += [text] if text else []
        reached = line[1] + 1
    return "\n".join(parts)


def _command(log: str, start: int, end: int) -> tuple[list[Line], int]:
    """The lines of a step's command, less its settings, and where its output starts."""
    first = _line_at(log, start)
    close = log.find("##[endgroup]", start, end)
    if log.find(STEP, *first) < 0 or close < 0:
        return [], start
    lines = []
    for line in islice(_forwards(log, start, close), 40):
        if _cleaned(log, line).startswith(("shell: ", "env:", "with:")):
            break
        lines.append(line)
    return lines, _line_at(log, close)[1] + 1


def _around_trouble(log: str, start: int, end: int) -> Iterator[Line]:
    """Earliest first, as later errors tend to follow from the first."""
    for place in islice(heapq.merge(*(_lines_with(log, hint, start, end) for hint in HINTS)), 20_000):
        if TROUBLE.search(_cleaned(log, place)):
            yield place
            yield from islice(_forwards(log, place[1] + 1, end), 6)
            yield from islice(_backwards(log, start, place[0]), 3)


def _lines_with(log: str, hint: str, start: int, end: int) -> Iterator[Line]:
    while (found := log.find(hint, start, end)) >= 0:
        line = _line_at(log, found)
        yield line
        start = line[1]


def _line_at(log: str, place: int) -> Line:
    end = log.find("\n", place)
    return log.rfind("\n", 0, place) + 1, len(log) if end < 0 else end


def _forwards(log: str, start: int, end: int) -> Iterator[Line]:
    while start < end:
        line = _line_at(log, start)
        yield line
        start = line[1] + 1


def _backwards(log: str, start: int, end: int) -> Iterator[Line]:
    while end > start:
        line = _line_at(log, end - 1)
        yield line
        end = line[0]


def _cleaned(log: str, line: Line, width: int = MAX_LINE) -> str:
    start, end = line
    # A progress bar redraws itself after each carriage return.
    start = max(start, log.rfind("\r", start, max(end - 2, 0)) + 1)
    text = ANSI.sub("", TIMESTAMP.sub("", log[start : min(end, start + 10 * MAX_LINE)]))
    text = without_invisible(text).removeprefix("##[group]").removeprefix("##[endgroup]").rstrip()
    return text if len(text) <= width else text[: max(width - 1, 0)] + "…"
