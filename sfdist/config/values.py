"""The types of values in the schema, which take what people type for them."""

import contextlib
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from sfdist.base.errors import suggestion
from sfdist.config.files import read_tasks


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", validate_assignment=True, allow_inf_nan=False)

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


def _text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


def _rows(value: Any) -> Any:
    if isinstance(value, str | Path):
        value = read_tasks(Path(value).expanduser())
    rows = value.tolist() if isinstance(value, np.ndarray) else value
    if isinstance(rows, list) and rows and all(isinstance(row, int | float) for row in rows):
        raise ValueError(f"must be a list of tasks; for a single task write [{rows}]")
    return rows


def _directions(tasks: list[list[float]]) -> list[list[float]]:
    for number, task in enumerate(tasks, start=1):
        if not any(task):
            raise ValueError(f"task {number} is {task}, which rewards nothing")
    return tasks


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
Natural = Annotated[int, Field(ge=0), BeforeValidator(_number)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_number)]
Text = Annotated[str, BeforeValidator(_text)]
TaskList = Annotated[
    list[list[Real]], Field(min_length=1), BeforeValidator(_rows), AfterValidator(_directions)
]
