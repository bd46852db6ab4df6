"""Running a study, and reading it back. `driver.run` ties the parts together; `results.load_study` reads a folder."""


class StudyError(RuntimeError):
    """The study cannot go on, though its input was right. What it has done so far is kept, and it can be resumed."""
