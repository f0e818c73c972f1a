"""`sfdist report`."""

from collections.abc import Sequence

from sfdist.base.errors import InputError
from sfdist.base.paths import location
from sfdist.config.commands import ReportConfig
from sfdist.config.loading import load
from sfdist.reports.page import write_report
from sfdist.reports.study import Study
from sfdist.tracking.console import say


def report(words: Sequence[str]) -> None:
    settings = [word for word in words if word.startswith("out=")]
    out = load(ReportConfig, None, settings).out
    folders = dict.fromkeys(location(w).expanduser().resolve() for w in words if w not in settings)
    if not folders:
        raise InputError("name at least one folder of a run or sweep")
    studies = [Study.of_folder(folder) for folder in folders]
    if out is not None:
        studies = [Study.comparing(studies, out.expanduser().resolve())]
    for study in studies:
        say(f"Report: {write_report(study)}")
