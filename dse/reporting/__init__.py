"""From trials to a decision: the HTML report of a study, the comparison of designs, and the timeline of a run."""

import os
from pathlib import Path


def write_report(folder: str | os.PathLike[str]) -> Path:
    """Writes `report.html` into the folder of a study, as far as that has come. It needs neither torch nor Ray."""
    from dse.reporting.page import write_page
    from dse.study.storage.results import load_study

    return write_page(load_study(folder))
