"""The part of GitHub's ${{ }} language that a workflow's own file decides."""

import re
from collections.abc import Callable, Mapping
from typing import Any

LONGEST = 500
TOKEN = re.compile(r"'(?:[^']|'')*'|[\w.*-]+(?:\[[^\]]*\])*|&&|\|\||[=!<>]=|\S")
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "startswith": lambda text, start: _fold(text).startswith(_fold(start)),
    "endswith": lambda text, end: _fold(text).endswith(_fold(end)),
    "contains": lambda text, part: _fold(part) in _fold(text),
    "format": lambda text, *values: re.sub(r"\{(\d)\}", lambda place: _text(values[int(place[1])]), text)[:LONGEST],
    "success": lambda: True,
    "always": lambda: True,
    "failure": lambda: False,
    "cancelled": lambda: False,
}


class Unknown(Exception):
    """It depends on a secret, on an earlier step, or on something else that only a run would tell."""


def fill(text: str, contexts: Mapping[str, Any]) -> str:
    """Raises Unknown."""
    return re.sub(r"\$\{\{(.{0,500}?)\}\}", lambda inside: _text(_evaluate(inside[1], contexts)), text, flags=re.DOTALL)


def may_hold(condition: str, contexts: Mapping[str, Any]) -> bool:
    try:
        return not condition or _is_true(_evaluate(condition.strip().removeprefix("${{").removesuffix("}}"), contexts))
    except Unknown:
        return True


def _evaluate(expression: str, contexts: Mapping[str, Any]) -> Any:
    parser = _Parser(TOKEN.findall(expression[:LONGEST]), contexts)
    try:
        value = parser.either()
    except (IndexError, TypeError, RecursionError):
        raise Unknown from None
    if parser.tokens:
        raise Unknown
    return value


def _text(value: Any) -> str:
    if isinstance(value, list | dict):
        raise Unknown
    return str(value).lower() if isinstance(value, bool) else str(value)


def _fold(value: Any) -> str:
    return _text(value).lower()


def _is_true(value: Any) -> bool:
    """A workflow's YAML is read as text, its booleans too."""
    return _fold(value) not in ("", "false", "0", "null")


class _Parser:
    def __init__(self, tokens: list[str], contexts: Mapping[str, Any]) -> None:
        self.tokens = tokens
        self.contexts = contexts

    def take(self, token: str) -> bool:
        if self.tokens[:1] != [token]:
            return False
        self.tokens.pop(0)
        return True

    def either(self) -> Any:
        value = self.both()
        while self.take("||"):
            other = self.both()
            value = value if _is_true(value) else other
        return value

    def both(self) -> Any:
        value = self.comparison()
        while self.take("&&"):
            other = self.comparison()
            value = other if _is_true(value) else value
        return value

    def comparison(self) -> Any:
        value = self.operand()
        if self.take("=="):
            return _fold(value) == _fold(self.operand())
        if self.take("!="):
            return _fold(value) != _fold(self.operand())
        return value

    def operand(self) -> Any:
        if self.take("!"):
            return not _is_true(self.operand())
        if self.take("("):
            value = self.either()
            self.take(")")
            return value
        token = self.tokens.pop(0)
        if token.startswith("'"):
            return token[1:-1].replace("''", "'")
        if token[0].isdigit() or token in ("true", "false", "null"):
            return token
        return self.call(token.lower()) if self.take("(") else self.variable(token)

    def call(self, name: str) -> Any:
        arguments = []
        while not self.take(")"):
            arguments.append(self.either())
            self.take(",")
        if name not in FUNCTIONS:
            raise Unknown
        return FUNCTIONS[name](*arguments)

    def variable(self, name: str) -> Any:
        context, *keys = re.findall(r"[\w-]+", name) or [""]
        if context not in self.contexts:
            raise Unknown
        value = self.contexts[context]
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        if value is None and context not in ("matrix", "inputs"):
            raise Unknown
        return "" if value is None else value
