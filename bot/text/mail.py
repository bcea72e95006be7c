"""What e-mail adds to a reply: the original, the line that says who wrote it, and a signature.

These are known by their shape where they have one, so that the language does not matter.
"""

import re
from itertools import takewhile

from bot.text.lines import Line

LONGEST_LINE = 300  # Nothing longer is any of these.
ATTRIBUTION_LINES = 3
HEADER_LINES = 3
SIGNATURE_LINES = 10

# As e-mail programs write it, in brackets. GitHub masks it as `***@***.***>`.
ADDRESS = re.compile(r"@[\w*.-]+ ?>|(?:<|\[mailto:)[\w*.+-]+@")
SENDER = re.compile(rf"{ADDRESS.pattern}|\[bot\]")
TIME = re.compile(r"(?<!\d)\d\d?[:.]\d\d(?!\d)")
DATE = re.compile(r"(?<!\d)20\d\d(?!\d)|\d/\d\d?/\d\d|^On .*\d")
# The second form is an address whose `>` was wrapped onto the next line, where it reads as a quotation.
ATTRIBUTION_END = re.compile(r"(?:[:：]|<[^\s<>]+)$")
HEADER = re.compile(r"\**\w[\w .-]{0,20}\**\s?[:：]")
RULE = re.compile(r"[-_]{3,}")
TITLED_RULE = re.compile(r"-{3,}[^-]+-{3,}")  # -----Original Message-----
FOOTER = re.compile(
    r"(?:sent (?:from (?:my|mail|outlook|yahoo|gmail|proton)|with proton|via)|get outlook for|von meinem .* gesendet"
    r"|gesendet (?:von|mit)|envoyé (?:de|depuis) mon|enviado d(?:esde mi|o meu)|inviato da|verstuurd vanaf"
    r"|skickat från|wysłane z|отправлено (?:с|из))\b.{0,60}|发自我的.{1,30}|.{1,30}(?:から送信|에서 보냄)",
    re.IGNORECASE,
)
CLOSING = re.compile(
    r"(?:(?:best|kind|warm|many) )?(?:regards|wishes|thanks|thank you|best|cheers|sincerely)[,.!]?"
    r"|(?:\w+ ){0,2}(?:grüßen?|gruß)[,.!]?|(?:cordialement|saludos|saluti|groeten)[,.!]?",
    re.IGNORECASE,
)
# What tells "Jane Doe, Engineer" from "Use Redis, Not Kafka": a job, a firm, an address or a telephone number.
BUSINESS_CARD = re.compile(
    r"\b(?:engineer\w*|developer|manager|director|architect|founder|consultant|scientist|analyst|designer|president"
    r"|officer|maintainer|lead|head of|c[eiot]o|vp|sre|inc|ltd|llc|gmbh|corp|\w*entwickler\w*|ing[eé]ni\w+)\b"
    r"|\w@\w+\.|\*@\*|\+\d[\d ()-]{7}",
    re.IGNORECASE,
)


def without_original(lines: list[Line]) -> list[Line]:
    """Some programs do not mark the original as a quotation. It then runs to the end of the message."""
    kept: list[Line] = []
    for index, line in enumerate(lines):
        if _starts_headers(lines, index):
            return kept
        kept.append(line)
        if not (attribution := _attribution_ending(kept)):
            continue
        following = next((lines[at] for at in range(index + 1, len(lines)) if lines[at].kind != "blank"), None)
        words = " ".join(attribution)
        if not following or following.kind == "quote":
            del kept[-len(attribution) :]
        elif ADDRESS.search(words) and DATE.search(words):
            return kept[: -len(attribution)]
    return kept


def without_signature(lines: list[Line]) -> list[Line]:
    lines = list(takewhile(lambda line: _words(line) != "--", lines))
    written = [index for index, line in enumerate(lines) if line.text.strip()]
    if written and FOOTER.fullmatch(_words(lines[written[-1]])):
        del lines[written.pop() :]
    last = written[-SIGNATURE_LINES:]
    for position, index in enumerate(last):
        if _is_signature([_words(lines[at]) for at in last[position:]]):
            return lines[:index]
    return lines


def _words(line: Line) -> str:
    """Empty for a line that cannot be the work of an e-mail program."""
    if line.kind != "prose" or line.calls_bot or len(line.text) > LONGEST_LINE:
        return ""
    return " ".join(line.text.split())


def _starts_headers(lines: list[Line], index: int) -> bool:
    """Outlook's "From:", "Sent:" and "To:", with or without a rule above them."""
    first = _words(lines[index])
    if not (HEADER.match(first) or RULE.match(first)):
        return False
    below = [_words(line) for line in lines[index + 1 : index + 2 * HEADER_LINES + 2] if line.kind != "blank"]
    if TITLED_RULE.fullmatch(first):
        return bool(below and HEADER.match(below[0]))
    headers = list(takewhile(HEADER.match, below if RULE.fullmatch(first) else [first, *below]))
    return len(headers) >= HEADER_LINES and any(map(ADDRESS.search, headers))


def _attribution_ending(lines: list[Line]) -> list[str]:
    """The last lines, if they read like "On 4 January 2027 at 10:00, someone wrote:"."""
    last = _words(lines[-1])
    if not ATTRIBUTION_END.search(last):
        return []
    sentence = [last]
    for line in reversed(lines[-ATTRIBUTION_LINES:-1]):
        above = _words(line)
        if DATE.search(sentence[0]) or not above or above.endswith((".", "!", "?")):
            break
        sentence.insert(0, above)
    words = " ".join(sentence)
    if DATE.search(sentence[0]) and (SENDER.search(words) or TIME.search(words) or words.endswith(" wrote:")):
        return sentence
    return [last] if SENDER.search(last) else []


def _is_signature(lines: list[str]) -> bool:
    """A closing and a name, or a name and a title."""
    first, *others = lines
    if CLOSING.fullmatch(first):
        return bool(others) and _is_name(re.split(r"[,|]", others[0])[0]) and all(map(_is_detail, others))
    name, *title = re.split(r" ?[,|] ?", first, maxsplit=1)
    details = [*title, *others]
    return _is_name(name) and all(map(_is_detail, details)) and any(map(BUSINESS_CARD.search, details))


def _is_name(text: str) -> bool:
    words = text.split()
    return 0 < len(words) <= 4 and all(word.istitle() and re.fullmatch(r"[^\W\d][\w.'’-]*", word) for word in words)


def _is_detail(text: str) -> bool:
    """A title, a firm or a way to get in touch, as against a sentence or an item of a list."""
    if not re.match(r"[\w+(]|\*+@", text) or re.search(r"[!?`]|\w{5}\.$|^\d+[.)] ", text):
        return False
    words = [word for word in text.replace(",", " ").split() if word.isalpha()]
    lower_case = [word for word in words if word.islower()]
    return len(lower_case) <= len(words) / 2
