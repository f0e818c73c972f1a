"""YAML as people type it."""

import re
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from sfdist.base.errors import InputError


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
