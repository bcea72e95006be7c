"""What a person's text points at: web pages, threads, and the issue that a pull request closes."""

import re
from collections.abc import Collection

from bot.text.hidden import visible
from bot.text.markdown import edited, normalize, spans

LONGEST_URL = 2000
URL = re.compile(r"(\]\(<?|<|href=\")?\b(https?://(?:(?!\]\()[^\s<>\"`])+)", re.IGNORECASE)
CLOSES = r"close[sd]?|fix(?:e[sd])?|resolve[sd]?"
LEAVES_OPEN = r"part(?: \d+)? of|refs?|references|towards?|relate[sd] to|contributes to|follows"


def _without(text: str, kinds: Collection[str]) -> str:
    source = normalize(text)
    return edited(source, [(span.start, span.end, " ") for span in spans(source) if span.kind in kinds])


def own_words(text: str) -> str:
    """What somebody quotes is not what they say."""
    return _without(text, ("quote", "image"))


def urls_in(text: str) -> list[str]:
    urls = []
    for opening, candidate in URL.findall(text):
        url = _up_to_closing_bracket(candidate)
        urls.append(url if opening else url.rstrip("?!.,:;*_~'"))
    return [url for url in dict.fromkeys(urls) if len(url) <= LONGEST_URL]


def _up_to_closing_bracket(text: str) -> str:
    depth = 0
    for bracket in re.finditer(r"[\[\]()]", text):
        depth += 1 if bracket[0] in "([" else -1
        if depth < 0:
            return text[: bracket.start()]
    return text


def _reference(repository: str) -> str:
    """A pattern for all that can stand before a thread's number."""
    name = re.escape(repository)
    return rf"(?:(?<![\w/&])(?:#|GH-|{name}#)|https?://[^\s/]+/{name}/(?:issues|pull)/)"


def threads_in(text: str, repository: str) -> list[int]:
    return [int(number) for number in re.findall(rf"{_reference(repository)}(\d{{1,9}})\b", text, re.IGNORECASE)]


def says_whether_it_closes(body: str, repository: str, number: int) -> bool:
    """Code and a template's hidden hints say nothing."""
    prose = _without(visible(body), ("code", "code_block"))
    phrase = rf"\b(?:{CLOSES}|{LEAVES_OPEN}):? +{_reference(repository)}{number}\b"
    return re.search(phrase, prose, re.IGNORECASE) is not None
