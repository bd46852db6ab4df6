"""Running a study, and reading it back. `dse/driver.py` ties the parts together."""


class StudyError(RuntimeError):
    """The study cannot go on, though its input was right. What it has done so far is kept, and it can be resumed."""
