"""Delimited text, whether a program, a spreadsheet or a person wrote it."""

import csv
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from simulator.support.parsing.limits import MAX_ROW_CHARACTERS, MAX_TABLE_BYTES
from simulator.support.parsing.text import error_at, read_text

# Among delimiters that split equally many lines the first wins, since a comma may be a decimal mark.
_DELIMITERS = (";", "\t", "|", ",")
_LINES_SAMPLED = 200
_SPACED_CELLS = re.compile(r"\S +[-+.]?\d|\d +(?![mµμun]?s(ec)?$)\S")  # A number beside a word that is not its unit.
_RULE = re.compile(r"[-=+|:, ;\t]*|```\w*")  # An empty row, a line drawn under the header, or a Markdown fence.
# A spreadsheet's #DIV/0!, #N/A or #### stands for a lost value, so its row is no comment.
_COMMENT = re.compile(r'[ \t"]*(//|#(?![A-Z][A-Z/0_]+[!?]|N/A|#{3,}"?[,;\t]))')


class Row(NamedTuple):
    line: int
    cells: list[str]  # Without quotes, surrounding spaces or empty cells at the end; never an empty list.


def read_rows(path: str | os.PathLike[str], max_bytes: int = MAX_TABLE_BYTES, max_rows: int | None = None) -> list[Row]:
    """Every row but blank ones and `#` comments. Titles and headers are rows like any other."""
    lines = [
        (number, text)
        for number, text in enumerate(read_text(path, max_bytes).split("\n"), start=1)
        if not _RULE.fullmatch(text) and not _COMMENT.match(text)
    ]
    if max_rows is not None and len(lines) > max_rows:
        raise error_at(path, None, f"the table is past the limit of {max_rows:,} rows")
    for number, text in lines:
        if len(text) > MAX_ROW_CHARACTERS:
            raise error_at(path, number, f"the row is past the limit of {MAX_ROW_CHARACTERS:,} characters")
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\W*', lines[0][1], re.IGNORECASE)):  # Excel's own hint.
        delimiter: str | None = declared[1]
        del lines[0]
    else:
        delimiter = _find_delimiter([text for _, text in lines[:_LINES_SAMPLED]])
    return list(_split_lines(path, lines, delimiter))


def column_name(cell: str) -> str:
    """A header cell in one spelling: `Arrival time (ms)` gives `arrival_time_ms`."""
    return re.sub(r"[\W_]+", "_", cell.lower().replace("µ", "u").replace("μ", "u")).strip("_")


def _find_delimiter(sample: list[str]) -> str | None:
    """The delimiter that splits most lines; a space for aligned columns, and None for a single column."""
    if len(sample) > 1 and "," not in sample[0] and all(re.fullmatch(r"-?\d+(,\d+)?", text) for text in sample[1:]):
        return None  # One column with decimal commas.
    bare = [re.sub(r'"[^"]*"', "q", text) for text in sample]
    bare = [",".join(part.strip() for part in text.split(",")) for text in bare]  # A tab beside a comma only aligns.

    def lines_split(delimiter: str) -> int:
        return sum(sum(bool(cell.strip()) for cell in text.split(delimiter)) > 1 for text in bare)

    best = max(_DELIMITERS, key=lines_split)
    spaced = sum(bool(_SPACED_CELLS.search(text.rstrip())) for text in bare)
    if 2 * lines_split(best) >= max(spaced, 1):
        return best
    if 2 * spaced >= len(bare):
        return " "
    return next((mark for mark in _DELIMITERS if all(text.endswith(mark) for text in bare)), None)


def _split_lines(path: str | os.PathLike[str], lines: list[tuple[int, str]], delimiter: str | None) -> Iterator[Row]:
    remaining = iter(lines)
    for number, text in remaining:
        if delimiter is None:
            cells = [text.strip().strip('"')]
        elif '"' in text:
            try:
                cells = _split_quoted(text, remaining, delimiter)
            except csv.Error:
                raise error_at(path, number, "a quotation mark is never closed") from None
        elif delimiter == " ":
            cells = re.split(r"\s{2,}", text.strip()) if _is_aligned_text(text) else text.split()
        else:
            cells = (text.strip().removeprefix("|") if delimiter == "|" else text).split(delimiter)
        cells = [cell.strip() for cell in cells]
        while cells and cells[-1] in ("", ";"):
            cells.pop()
        if cells:
            yield Row(number, cells)


def _is_aligned_text(text: str) -> bool:
    """A header such as `Layer name   Filter Height`, whose single spaces lie inside its cells."""
    return "  " in text.strip() and not re.search(r"\d", text)


def _split_quoted(text: str, remaining: Iterator[tuple[int, str]], delimiter: str) -> list[str]:
    """One row; a quoted cell that holds a line break takes further lines from `remaining`."""

    def lines() -> Iterator[str]:
        yield text.strip(" ") if delimiter == "\t" else text.strip().replace("\t", " ")
        for _, following in remaining:
            yield f" {following}"
        raise csv.Error

    return next(csv.reader(lines(), delimiter=delimiter, skipinitialspace=True))
