"""YAML as people type it. What has no quotes stays as typed until its taker is known."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from sfdist.base.errors import InputError
from sfdist.base.paths import Location

MOST_VALUES, MOST_DEPTH, MOST_TASK_WEIGHTS = 3_000_000, 20, 1_000_000
_MOST_BYTES = 10**8
_OF_TASKS = "tasks", "fixed"
_TAG = "tag:yaml.org,2002:"
_WHOLE = r"(?![-+]?0\d*[89]\d*$)[-+]?\d[\d_]*"  # as in YAML 1.1, 08 is text, which keys convert
# Unlike YAML 1.1, 1e-3 is a number, 010 is ten, and 12:30 and dates are text.
_NUMBERS = {
    "int": rf"{_WHOLE}|[-+]?0x[\da-fA-F_]+|[-+]?0b[01_]+",
    "float": rf"({_WHOLE}(\.[\d_]*)?|[-+]?\.\d[\d_]*)([eE][-+]?\d+)?|[-+]?\.(?i:inf|nan)",
}


@dataclass(frozen=True, repr=False)
class Bare:
    """Something typed with no quotes, such as 1.10 or no: text, or else its `value`."""

    text: str
    value: Any  # or the InputError that says why it can only be text

    def __repr__(self) -> str:
        return self.text


def plain(given: Any) -> Any:
    """A copy in which each Bare is its value."""
    if isinstance(given, InputError):
        raise given
    if isinstance(given, Bare):
        return plain(given.value)
    if isinstance(given, dict):
        return {plain(key): plain(value) for key, value in given.items()}
    return list(map(plain, given)) if isinstance(given, list | tuple) else given


def read_yaml(path: Location) -> Any:
    """None if the file is empty."""
    try:
        if isinstance(path, Path) and path.stat().st_size > _MOST_BYTES:
            raise InputError(f"{path}: is larger than the limit of {_MOST_BYTES:,} bytes")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    return parse_yaml(text, str(path))


def parse_yaml(text: str, source: str) -> Any:
    try:
        _require_small(text, source)
        return yaml.load(text, _Loader)
    except InputError:
        raise
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        line = f", line {mark.line + 1}" if mark else ""
        has_tab = mark and text[mark.index :].startswith("\t")
        problem = "found a tab; YAML takes spaces" if has_tab else error.problem
        raise InputError(f"{source}{line}: malformed YAML: {problem}") from None
    except (yaml.YAMLError, ValueError, TypeError) as error:
        raise InputError(f"{source}: malformed YAML: {str(error).splitlines()[0]}") from None


def to_yaml(settings: dict[str, Any]) -> str:
    return yaml.dump(settings, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def _require_small(text: str, source: str) -> None:
    """Counted before anything is built, and with each alias as all that it stands for."""
    count, anchors, opened = 0, dict[str, tuple[int, int]](), list[list[Any]]()
    for event in _with_few_weights(yaml.parse(text, _Loader), source):
        size, depth = int(isinstance(event, yaml.ScalarEvent)), 0
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append([event.anchor, count, 0])  # and the depth of its deepest item
            size = 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, count_before, below = opened.pop()
            anchors[anchor], depth = (count - count_before, below + 1), below + 1
        elif isinstance(event, yaml.AliasEvent):
            holds_itself = any(event.anchor == anchor for anchor, *_ in opened)
            size, depth = (1, MOST_DEPTH) if holds_itself else anchors.get(event.anchor, (1, 0))
        count += size
        if opened:
            opened[-1][2] = max(opened[-1][2], depth)
        if len(opened) + depth > MOST_DEPTH:
            raise InputError(f"{source}: is nested deeper than the limit of {MOST_DEPTH} levels")
        if count > MOST_VALUES:
            raise InputError(f"{source}: holds more than the limit of {MOST_VALUES:,} values")


def _with_few_weights(events: Iterable[Any], source: str) -> Iterator[Any]:
    """Counts those of each list of tasks, which is a whole file or the value of a key for one."""
    key, depth, weights = "tasks", 0, 0
    for event in events:
        if isinstance(event, yaml.ScalarEvent):
            key, weights = event.value, weights + bool(depth)
        elif isinstance(event, yaml.SequenceStartEvent) and (depth or key.endswith(_OF_TASKS)):
            depth, weights = depth + 1, weights if depth else 0
        elif isinstance(event, yaml.SequenceEndEvent) and depth:
            depth -= 1
        if weights > MOST_TASK_WEIGHTS:
            raise InputError(f"{source}: has more weights than the limit of {MOST_TASK_WEIGHTS:,}")
        yield event


class _Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen and key.value != "<<":
                problem = f"found duplicate key {key.value}"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_bare(self, node: Any) -> Bare:
        digits = node.value.replace("_", "")
        if node.tag == _TAG + "int":
            return Bare(node.value, int(digits, 10 if digits.lstrip("+-").isdigit() else 0))
        is_bool = node.tag == _TAG + "bool"
        read = self.construct_yaml_bool if is_bool else self.construct_yaml_float
        return Bare(node.value, read(node))


class _Dumper(yaml.CSafeDumper):
    """Quotes text that either this reader or a plain one would take for something else."""


_Loader.yaml_implicit_resolvers = {
    first: [each for each in resolvers if each[0].endswith(("bool", "null", "merge"))]
    for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
}
for _kind, _pattern in _NUMBERS.items():
    for _each in (_Loader, _Dumper):
        _each.add_implicit_resolver(_TAG + _kind, re.compile(f"^({_pattern})$"), "-+.0123456789")
for _kind in ("int", "float", "bool"):
    _Loader.add_constructor(_TAG + _kind, _Loader.construct_bare)
_Dumper.add_representer(
    list, lambda dumper, items: dumper.represent_sequence(_TAG + "seq", items, True)
)
