"""A method's settings, as `method.kwargs` gives them."""

import dataclasses
from collections.abc import Mapping
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from sfdist.base.errors import InputError, suggestion

_adapter = cache(TypeAdapter)


def checked_settings(kind: Any, values: Mapping[str, Any]) -> Any:
    """An instance of a method's `Settings`, with each value converted to its field's type."""
    names = _names(kind)
    for name in values:
        if name not in names:
            hint = suggestion(name, names) or f" It takes {', '.join(names) or 'none'}."
            raise InputError(f"method.kwargs.{name}: the method has no such setting.{hint}")
    try:
        return _adapter(kind).validate_python(dict(values))
    except ValidationError as failure:
        raise InputError("\n".join(map(_explain, failure.errors()))) from None


def all_settings(kind: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """With the defaults too, as a checkpoint holds them."""
    return _adapter(kind).dump_python(checked_settings(kind, values), mode="json")


def _names(kind: Any) -> list[str]:
    if "__dataclass_fields__" not in vars(kind):  # a subclass would seem to be one, with no fields
        raise InputError(f"method.kind: {kind.__qualname__} must be a @dataclass")
    return [field.name for field in dataclasses.fields(kind)]


def _explain(error: Any) -> str:
    key = ".".join(["method.kwargs", *map(str, error["loc"][:1])])
    if error["type"] == "missing":
        return f"{key}: has no default, so give it"
    if error["type"] == "value_error":
        return f"{key}: {error['ctx']['error']}"
    return f"{key}: {error['msg'].removeprefix('Input ')}, not {error['input']!r:.200}"
