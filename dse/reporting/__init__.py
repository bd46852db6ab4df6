"""From trials to a decision: the HTML report of a study, the comparison of designs, and the timeline of a run."""

import os
from pathlib import Path


def write_report(folder: str | os.PathLike[str]) -> Path:
    """Writes `report.html` into the folder of a study, as far as that has come. It needs neither torch nor Ray."""
    from dse.reporting.page import render
    from dse.study.folder import REPORT, write_file
    from dse.study.results import load_study

    study = load_study(folder)
    path = study.folder / REPORT
    write_file(path, render(study).encode(errors="replace"))
    return path
