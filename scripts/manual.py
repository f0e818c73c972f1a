"""Renews the parts of the manual that are made from the code and from the benchmarks' files.

In a page, such a part lies between <!-- made from KIND NAME ... --> and <!-- end -->.
"""

import inspect
import json
import re

import sfdist
from benchmarks import results
from benchmarks.common import ROOT
from scripts.plots import PLOTS
from sfdist.config import reference
from sfdist.reports.plots import styled

DOCS = ROOT / "docs"
_PART = re.compile(r"(<!-- made from (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
_BLOCK = re.compile(r"^```(python|bash)\n(.*?)\n```\n", re.DOTALL | re.MULTILINE)


def table(headings, rows):
    return "\n".join(map(results.markdown, [headings, ["---"] * len(headings), *rows]))


def keys(command):
    sections, parts = reference.keys_of(command), []
    for heading, listed in sections.items():
        rows = [(f"`{key.name}`", f"`{key.default}`", key.meaning) for key in listed]
        parts += [f"### {heading}"] * (len(sections) > 1)
        parts += [table(("Key", "Default", "Meaning"), rows)]
    return "\n\n".join(parts)


def example(name):
    return f"```python\n# {name}\n{(ROOT / 'examples' / name).read_text()}```"


def presets():
    about = reference.about_presets().items()
    return table(("Preset", "What it is for"), [(f"`{name}`", text) for name, text in about])


def rows_of(name, method):
    return measured(name, keeps=lambda cells: f"`{method}`" in cells)


def measured(*names, keeps=bool):
    """One table of all their rows, and then how each file was made."""
    files, origins = list(map(results.read, names)), {}
    for each in files:
        seeds = ", ".join(map(str, each["seeds"]))
        where = f"commit `{each['commit']}`, seed{'s' * (',' in seeds)} {seeds}, {each['cpu']}"
        origins.setdefault(where, {})[f"`{each['command']}`"] = None
    captions = (f"{' and '.join(commands)} ({where})" for where, commands in origins.items())
    rows = [row["cells"] for each in files for row in each["rows"] if keeps(row["cells"])]
    return f"{table(files[0]['headings'], rows)}\n\n<sub>From {'; '.join(captions)}.</sub>"


def api():
    return "\n\n".join(_entry(f"sfdist.{name}", getattr(sfdist, name)) for name in sfdist.__all__)


def agent():
    members = vars(sfdist.Agent).items()
    return "\n\n".join(_entry(f"agent.{n}", each) for n, each in members if not n.startswith("_"))


def losses():
    members = vars(sfdist.losses).items()
    own = [(n, f) for n, f in members if getattr(f, "__module__", "") == "sfdist.losses"]
    entries = (_entry(f"sfdist.losses.{n}", f).split("\n\n", 1) for n, f in own if n[0] != "_")
    return "\n\n".join(f"{title}\n\n```text\n{text}\n```" for title, text in entries)


def _entry(name, member):
    if inspect.isfunction(member):
        signature = inspect.signature(member)
        plain = [
            p.replace(annotation=p.empty) for n, p in signature.parameters.items() if n != "self"
        ]
        name += str(signature.replace(parameters=plain, return_annotation=signature.empty))
    return f"**`{name}`**\n\n{inspect.getdoc(member)}"


def renewed(text):
    def part(found):
        kind, *names = found[2].split()
        make = {"keys": keys, "presets": presets, "results": measured, "api": api, "agent": agent}
        make |= {"losses": losses, "example": example, "rows": rows_of}
        return f"{found[1]}\n{make[kind](*names)}\n\n{found[3]}"

    return _PART.sub(part, text)


def steps(page):
    """A page as (kind, text), where the kind is markdown, bash, python or a file's name."""
    pieces = iter(_BLOCK.split(page))
    yield "markdown", next(pieces).strip()
    for language, code, prose in zip(pieces, pieces, pieces, strict=True):
        file = re.match(r"# (\w+\.py)\n", code)
        yield (file[1], code[file.end() :]) if file else (language, code)
        yield "markdown", prose.strip()


def notebook(page):
    cells = []
    for kind, text in (step for step in steps(page) if step[1]):
        if kind == "bash":
            text = re.sub(r"(?m)(?<!\\\n)^", "!", text)  # but not where a command goes on
        elif kind.endswith(".py"):
            text = f"%%writefile {kind}\n{text}"
        code = {"cell_type": "code", "execution_count": None, "outputs": []}
        cell = {"cell_type": kind} if kind == "markdown" else code
        cells.append(
            cell | {"id": str(len(cells)), "metadata": {}, "source": text.splitlines(True)}
        )
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    content = {"cells": cells, "metadata": kernel, "nbformat": 4, "nbformat_minor": 5}
    return json.dumps(content, indent=1, ensure_ascii=False) + "\n"


def pages():
    """What each file should hold."""
    found = {path: renewed(path.read_text("utf-8")) for path in DOCS.glob("*.md")}
    return found | {DOCS / "tutorial.ipynb": notebook(found[DOCS / "tutorial.md"])}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
    with styled():
        for plot in PLOTS:
            plot().savefig(DOCS / f"images/{plot.__name__}.png", dpi=100)
