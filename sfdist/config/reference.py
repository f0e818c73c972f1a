"""The presets and the keys, as help and the manual list them. It imports nothing slow."""

import re
import textwrap
import tomllib
from functools import cache
from pathlib import Path
from typing import NamedTuple

_HERE = Path(__file__).parent
_INDENT, _WIDTH = " " * 6, 100


class Key(NamedTuple):
    name: str
    default: str  # as YAML
    meaning: str  # as Markdown, with links from the manual's folder


def presets() -> dict[str, Path]:
    in_wheel, in_checkout = _HERE / "presets", _HERE.parents[1] / "configs"
    folder = in_wheel if in_wheel.is_dir() else in_checkout
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def about_presets() -> dict[str, str]:
    """From the comment with which each file begins."""
    texts = {name: path.read_text(encoding="utf-8") for name, path in presets().items()}
    return {name: " ".join(re.findall("(?m)^# (.*)", text)) for name, text in texts.items()}


def keys_of(command: str) -> dict[str, list[Key]]:
    """Under their headings."""
    return {
        heading: [Key(name, *entry) for name, entry in keys.items()]
        for heading, keys in _all_keys().get(command, {}).items()
    }


def help_text(command: str) -> str:
    sections = {"presets": about_presets()} if command == "train" else {}
    for heading, keys in keys_of(command).items():
        sections[heading.lower()] = {f"{key.name}={key.default}": key.meaning for key in keys}
    return "\n\n".join(
        "\n".join([f"{heading}:", *(f"  {name}\n{_plain(text)}" for name, text in entries.items())])
        for heading, entries in sections.items()
    )


@cache
def _all_keys() -> dict[str, dict[str, dict[str, list[str]]]]:
    return tomllib.loads((_HERE / "keys.toml").read_text(encoding="utf-8"))


def _plain(markdown: str) -> str:
    text = re.sub(r"\[([^\[\]]+)\]\(.+?\)", r"\1", markdown).replace("`", "")
    return textwrap.fill(text, _WIDTH, initial_indent=_INDENT, subsequent_indent=_INDENT)
