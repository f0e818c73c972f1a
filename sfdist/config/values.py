"""YAML, and the types of the schema's values, which take what people type for them."""

import contextlib
import re
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from sfdist.base.errors import InputError, suggestion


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


def read_yaml(path: Path) -> Any:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    return parse_yaml(text, str(path))


def parse_yaml(text: str, source: str) -> Any:
    """OmegaConf's dialect, which reads 1e-3 as a number and refuses a key given twice."""
    try:
        return OmegaConf.to_container(OmegaConf.create(text), resolve=False)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        line = f", line {mark.line + 1}" if mark else ""
        has_tab = mark and text[mark.index :].startswith("\t")
        problem = "found a tab; YAML takes spaces" if has_tab else error.problem
        raise InputError(f"{source}{line}: malformed YAML: {problem}") from None
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        raise InputError(f"{source}: malformed YAML: {str(error).splitlines()[0]}") from None
    except AssertionError:  # OmegaConf's answer to a lone number
        raise InputError(f"{source}: holds a single value, not keys or a list") from None


def to_yaml(settings: dict[str, Any]) -> str:
    return yaml.dump(settings, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def read_tasks(path: Path) -> list[Any]:
    tasks = read_yaml(path)
    if not isinstance(tasks, list):
        raise InputError(f"{path}: must hold a YAML or JSON list of tasks, each like - [1, 0, -1]")
    return tasks


class _Dumper(yaml.SafeDumper):
    """Quotes text such as 1e3, which PyYAML leaves bare and the reader would take for a number."""


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?[\d_.]+[eE][-+]?\d+$"), list("-+.0123456789")
)
_Dumper.add_representer(
    list, lambda dumper, items: dumper.represent_sequence("tag:yaml.org,2002:seq", items, True)
)
