"""Reports in the real Chromium."""

import shlex
import shutil
from xml.etree import ElementTree

import pytest
import torch
from folders import write_run, write_sweep

from sfdist.cli import main

pytestmark = pytest.mark.system
SCRIPT = "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def visit():
    from playwright.sync_api import sync_playwright

    def open_alone(folder):
        """A copy with no file beside it. Fails on any message, dialog or request."""
        alone = shutil.copy(folder / "report.html", folder.parent / "alone.html")
        page, events = browser.new_page(), []
        for kind in ("console", "pageerror", "dialog"):
            page.on(kind, lambda event: events.append(event))
        page.on(
            "request", lambda r: r.url.startswith(("data:", alone.as_uri())) or events.append(r)
        )
        page.goto(alone.as_uri(), wait_until="networkidle")
        assert events == []
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) >= 3
        assert min(widths) > 300
        assert page.locator("script").count() == 0
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield open_alone


def test_a_real_runs_page_shows_its_score(visit, fork_run):
    assert f"{fork_run.summary['eval/score']:.1%}" in visit(fork_run.run_dir).inner_text("table")


def test_a_name_that_is_markup_stays_text(visit, tmp_path):
    run = write_run(tmp_path / "run", 0, [0, 0.5, 1], f"wandb.name={SCRIPT}")
    sweep = write_sweep(tmp_path / "sweep", {SCRIPT: [[0, 0.5, 1], [0, 0.2, 0.9]]})
    assert main(["report", str(run), str(sweep)]) == 0
    assert visit(run).inner_text("h1") == SCRIPT
    assert visit(sweep).inner_text("td") == SCRIPT


def test_pointing_at_the_front_shows_a_command_that_exports_that_policy(visit, fork_run, tmp_path):
    page = visit(fork_run.run_dir)
    figure = page.locator("figure", has_text="The front, with no discount")
    # From the SVG's own markers, so that a spot which lay beside its point would be missed.
    svg = ElementTree.parse(fork_run.run_dir / "report/undiscounted_front.svg").getroot()
    dots = [each for each in svg.iterfind(".//{*}use") if "fill: #0072b2" in each.get("style")]
    x, y = max((float(dot.get("x")), float(dot.get("y"))) for dot in dots)
    box = figure.locator("img").bounding_box()
    scale = box["width"] / float(svg.get("viewBox").split()[2])
    tip = figure.locator("[role=tooltip]:visible")
    assert tip.count() == 0
    page.mouse.move(box["x"] + scale * x, box["y"] + scale * y)
    assert "cumulant 0: 1 ± 0\ncumulant 1: 0 ± 0" in tip.inner_text()
    words = shlex.split(tip.locator("code").inner_text())
    assert main([*words[1:-1], f"out={tmp_path}/a.pt2"]) == 0
    assert torch.export.load(tmp_path / "a.pt2").module()(torch.tensor([0, 0]))[0] == 7
