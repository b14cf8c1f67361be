"""Whether JSON from a run's folder has the types that kvlab wrote. The folder may come from anywhere."""

import math
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

Test = Callable[[Any], bool]


def misfit(record: Any, shape: Mapping[str, Any]) -> str | None:
    """The first key whose value is not of its type. A type may itself be such a mapping."""
    for name, kind in shape.items():
        value = record.get(name) if isinstance(record, dict) else None
        if isinstance(kind, Mapping):
            if inner := misfit(value, kind):
                return f"{name}.{inner}"
        elif not _test_for(kind)(value):
            return name
    return None


def misfit_field(instance: Any) -> str | None:
    """The same for a dataclass, by its annotations."""
    for name, test in _field_tests(instance.__class__):
        if not test(getattr(instance, name)):
            return name
    return None


@cache
def _field_tests(kind: type) -> list[tuple[str, Test]]:
    return [(name, _test_for(own)) for name, own in get_type_hints(kind).items()]


@cache
def _test_for(kind: Any) -> Test:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Literal:
        return lambda value: value in parts
    if origin in (Union, UnionType):
        tests = list(map(_test_for, parts))
        return lambda value: any(test(value) for test in tests)
    if origin is list:
        item = _test_for(parts[0])
        return lambda value: type(value) is list and all(map(item, value))
    if kind is int:
        return lambda value: type(value) is int and 0 <= value < 2**63
    if kind is float:
        return lambda value: _test_for(int)(value) or (type(value) is float and math.isfinite(value))
    if is_dataclass(kind):
        return lambda value: type(value) is kind and not misfit_field(value)
    return lambda value: type(value) is kind
