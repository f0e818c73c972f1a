"""The types of the schema's values, which take what people type for them."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    WrapValidator,
    model_validator,
)

from sfdist.base.callables import as_path
from sfdist.base.errors import InputError, suggestion
from sfdist.base.paths import Location, local_path, location
from sfdist.config.files import MOST_TASK_WEIGHTS, plain, read_yaml

Distribution = Literal["sphere", "simplex"]


class ConfigError(ValidationError, InputError):
    """Programs may catch it as pydantic's error or as ours."""


@contextlib.contextmanager
def as_config_error() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        lines: Any = error.errors()
        raise ConfigError.from_exception_data(error.title, lines) from None


class Section(BaseModel):
    __slots__ = ("_is_frozen",)  # no part of its value, so a copy can be changed again

    model_config = ConfigDict(
        extra="forbid", validate_assignment=True, allow_inf_nan=False, ser_json_inf_nan="constants"
    )

    def __init__(self, /, **keys: Any) -> None:
        with as_config_error():
            super().__init__(**keys)

    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    def __setattr__(self, name: str, value: Any) -> None:
        if getattr(self, "_is_frozen", False):
            raise InputError(f"{name}: the settings of a run cannot change once it has begun")
        with as_config_error():
            super().__setattr__(name, value)

    def freeze(self) -> None:
        object.__setattr__(self, "_is_frozen", True)
        for _, value in self:
            if isinstance(value, Section):
                value.freeze()

    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, given: Any) -> Any:
        """A heading with nothing under it is an empty section, not a missing one."""
        if not isinstance(given, dict):
            return given
        headings = {
            name
            for name, field in cls.model_fields.items()
            if isinstance(field.default, Section) or field.default_factory is dict
        }
        return {k: v for k, v in given.items() if not (v is None and k in headings)}


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {str(value).lower()}")
    if isinstance(value, str) and not value.isdigit():  # "1e6" serves as an integer too
        with contextlib.suppress(ValueError):
            return float(value)
    return value


def _whole(value: Any) -> Any:
    value = _number(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


def _label(value: Any) -> Any:
    if isinstance(value, bool | None):
        raise ValueError("put a name such as no, on or null in quotes, or it is not text to YAML")
    return _text(value)


def _rows(value: Any) -> Any:
    if isinstance(value, str | Path):
        path = local_path(value).expanduser()
        if not isinstance(value := plain(read_yaml(path)), list):
            raise ValueError(
                f"{path}: must hold a YAML or JSON list of tasks, each like - [1, 0, -1]"
            )
    rows = value.tolist() if isinstance(value, np.ndarray) else value
    if isinstance(rows, list) and rows and all(isinstance(row, int | float) for row in rows):
        raise ValueError(f"must be a list of tasks; for a single task write [{rows}]")
    return rows


def _directions(tasks: list[list[float]]) -> list[list[float]]:
    if (count := sum(map(len, tasks))) > MOST_TASK_WEIGHTS:
        raise ValueError(f"has {count:,} weights, but the limit is {MOST_TASK_WEIGHTS:,}")
    for number, task in enumerate(tasks, start=1):
        if not any(task):
            raise ValueError(f"task {number} is {task}, which rewards nothing")
    return tasks


def _distribution_or_list(value: Any, as_list: Callable[[Any], Any]) -> Any:
    """A file of the same name comes first, as it does before a preset."""
    if isinstance(value, str) and value.isalpha() and not Path(value).is_file():
        if value not in get_args(Distribution):
            raise ValueError(f"must be sphere, simplex, a list of tasks or its file, not {value}")
        return value
    if isinstance(value, str | Path):
        content = plain(read_yaml(local_path(value).expanduser()))
        value = content if isinstance(content, dict | list) else value
    if not isinstance(value, dict):
        return as_list(value)
    if not value:
        raise ValueError("names no task")
    for name, task in value.items():
        if not isinstance(task, list | tuple | np.ndarray):
            raise ValueError(f"{name}: must be a list of weights, such as [1, 0, -1]")
    names = TypeAdapter(list[Label]).validate_python(list(value))
    return dict(zip(names, as_list([list(task) for task in value.values()]), strict=True))


def or_word(word: str, kind: Any) -> PlainValidator:
    """A union would give an error for each of its two sides."""
    validate = TypeAdapter(kind).validate_python

    def check(value: Any) -> Any:
        if isinstance(value, str) and value.isalpha() and value != word:
            raise ValueError(f"must be a number or {word}, not {value}")
        return value if value == word else validate(value)

    return PlainValidator(check)


def kind_of(*built_in: str) -> AfterValidator:
    """One of these names, or the import path of a user's own."""

    def check(kind: str) -> str:
        if kind not in built_in and ":" not in kind:
            choices = ", ".join(built_in)
            raise ValueError(
                f"must be {choices} or module:name, not {kind}.{suggestion(kind, built_in)}"
            )
        return kind

    return AfterValidator(check)


Real = Annotated[float, BeforeValidator(_number)]
Positive = Annotated[Real, Field(gt=0)]
Natural = Annotated[int, Field(ge=0), BeforeValidator(_whole)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_whole)]
LocalPath = Annotated[Path, BeforeValidator(local_path)]
AnyPath = Annotated[Location, PlainValidator(location), PlainSerializer(str, when_used="json")]
Text = Annotated[str, BeforeValidator(_text)]
Label = Annotated[str, BeforeValidator(_label), Field(min_length=1, max_length=100)]
AgentStep = Annotated[int | Literal["best"], or_word("best", Natural)]
Name = Annotated[str, BeforeValidator(as_path)]  # from Python, a class or function serves too
TaskList = Annotated[
    list[list[Real]], Field(min_length=1), BeforeValidator(_rows), AfterValidator(_directions)
]
if TYPE_CHECKING:
    TestTasks = TaskList | dict[str, list[float]] | Distribution
else:  # as a union, a bad list would also be told that it is not a name
    TestTasks = Annotated[
        TaskList, WrapValidator(_distribution_or_list), PlainSerializer(lambda tasks: tasks)
    ]
