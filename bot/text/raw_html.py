"""HTML as a browser cuts it up. `html.parser` is quadratic on unclosed tags in older Pythons."""

import html
import re
from typing import NamedTuple

ENTITY = r"&(?:[#][0-9]+|[#][xX][0-9a-fA-F]+|[a-zA-Z][a-zA-Z0-9]{1,31});?"
MARKUP = re.compile(
    rf"""
      (?P<entity> {ENTITY} )
    | <!-- (?: -?> | .*? (?: --!?> | (?P<open_comment> \Z ) ) )
    | (?P<tag> </?[a-zA-Z] (?: =\s*"[^"]*" | =\s*'[^']*' | (?P<open_quote> =\s*["'].* ) | [^>] )* >? )
    | <[!?/] [^>]* >?
    """,
    re.VERBOSE | re.DOTALL,
)
NAME = re.compile(r"[^\s/<>]*")
ATTRIBUTE = re.compile(r"""([^\s/>=]+)(?:\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s>]*)))?""")


class Tag(NamedTuple):
    name: str
    closes: bool
    attributes: dict[str, str]


def decode(text: str) -> str:
    # `html.unescape` fails on a number with thousands of digits.
    text = re.sub(r"&#0+(?=[0-9])", "&#", text)
    return html.unescape(re.sub(r"&#[0-9]{8,};?", "\ufffd", text))


def parse_tag(text: str) -> Tag:
    inside = text.lstrip("</")
    name = NAME.findall(inside[:100])[0]
    # Reversed because the first of two attributes with one name wins.
    pairs = reversed(ATTRIBUTE.findall(inside, len(name)))
    attributes = {key.lower(): decode("".join(value)) for key, *value in pairs}
    return Tag(name.lower(), text.startswith("</"), attributes)
