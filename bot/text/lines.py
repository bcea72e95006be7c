"""A message line by line, as its reader sees it."""

from bisect import bisect_right
from itertools import accumulate
from typing import Literal, NamedTuple

from bot.text.hidden import hiding_edits
from bot.text.invisible import without_invisible
from bot.text.markdown import edited_lines, normalize, spans
from bot.text.mentions import OPAQUE, has_call, prose_edits, quotes

Kind = Literal["prose", "code", "quote", "blank"]  # A line that holds only an image counts as code.


class Line(NamedTuple):
    kind: Kind
    text: str = ""  # As typed, less what is hidden or quoted.
    calls_bot: bool = False


def read_lines(body: str, slug: str) -> list[Line]:
    """Lines that are hidden altogether are left out."""
    source = normalize(body)
    typed = source.split("\n")
    found = spans(source)
    quoted = list(quotes(found, len(source)))
    shown = edited_lines(source, [*((start, end, "") for start, end in quoted), *hiding_edits(found)])
    prose = edited_lines(source, prose_edits(found, len(source)))
    line_ends = list(accumulate(len(line) + 1 for line in typed))
    quote_starts = {bisect_right(line_ends, start) for start, _ in quoted}
    in_code_blocks = {
        number
        for span in found
        if span.kind == "code_block"
        for number in range(bisect_right(line_ends, span.start), bisect_right(line_ends, span.end))
    }

    lines = []
    for number, text in enumerate(map(without_invisible, shown)):
        if text.strip():
            is_prose = bool(prose[number].replace(OPAQUE, "").strip())
            lines.append(Line("prose" if is_prose else "code", text, has_call(prose[number], slug)))
        elif number in quote_starts:
            lines.append(Line("quote"))
        elif not typed[number].strip():
            lines.append(Line("code", text) if number in in_code_blocks else Line("blank"))
    return lines


def joined(lines: list[Line]) -> str:
    """Where a quotation or a command was taken out from between two paragraphs, one blank line is left."""
    texts: list[str] = []
    for line in lines:
        if line.kind in ("prose", "code"):
            texts.append(line.text)
        elif texts and texts[-1]:
            texts.append("")
    return "\n".join(texts).rstrip()
