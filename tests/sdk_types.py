"""Checks JSON against the SDK's own parameter types. Pydantic would skip their iterables and unknown keys."""

import types
import typing
from collections.abc import Mapping
from functools import cache

import typing_extensions as t
from anthropic.types.beta.message_create_params import MessageCreateParams


@cache
def _fields(kind):
    return t.get_type_hints(kind, include_extras=True)


def fits(value, kind):
    origin, arguments = t.get_origin(kind), t.get_args(kind)
    if isinstance(kind, t.TypeAliasType):
        return fits(value, kind.__value__)
    if origin in (t.Required, t.NotRequired, t.Annotated):
        return fits(value, arguments[0])
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, each) for each in arguments)
    if origin in (t.Literal, typing.Literal):
        return value in arguments
    if t.is_typeddict(kind):
        fields = _fields(kind)
        required = {name for name, each in fields.items() if t.get_origin(each) is t.Required}
        has_the_keys = isinstance(value, dict) and required <= value.keys() <= fields.keys()
        return has_the_keys and all(fits(each, fields[name]) for name, each in value.items())
    if origin in (dict, Mapping):
        return isinstance(value, dict) and all(fits(each, arguments[1]) for each in value.values())
    if origin:
        return isinstance(value, list) and all(fits(each, arguments[0]) for each in value)
    return isinstance(value, kind)


def is_a_request(body):
    return fits(body, MessageCreateParams)
