"""The experiment of Borsa et al. (2019), on the test tasks that are far from the trained ones."""

import tempfile
from pathlib import Path

from benchmarks.common import ROOT, parser, sweep
from benchmarks.results import Table, listed
from sfdist.reports.study import Study
from sfdist.reports.transfer import FAR, comparisons

words = parser(__doc__)
words.add_argument("--set", nargs="+", default=[], metavar="key=value")
asked = words.parse_args()
with tempfile.TemporaryDirectory() as folder:
    sweep(ROOT / "configs/sweeps/paper.yaml", folder, *asked.set)
    study = Study.of_folder(Path(folder))
    headings = "Environment", "Method", "Score of each seed", "As a share of"
    table = Table("paper", *headings, seeds=sorted({run.seed for run in study.runs}))
    for compared in comparisons(study):
        for name, scores in compared.scores(FAR, 180).items():
            table.row(f"`{compared.env}`", name, listed(scores, ".1%"), compared.yardstick)
