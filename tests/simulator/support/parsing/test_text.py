"""Bytes become the text that was typed, however short or odd it is, or else one line says why not."""

import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simulator.errors import InputError
from simulator.support.parsing.text import read_text
from tests.typed_files import write

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "cp1252"]
NUMBERS = "".join(f"{index * 0.013:.4f}\t{index}\n" for index in range(5000))


def read(folder, data):
    return read_text(write(folder, "file.txt", data), 1 << 26)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    "text",
    ["1", "é", "5 µs", "8 mm²\n", "1×3×224×224", "# ======!!!\n", "# coding: cp1252\né", f"{NUMBERS}# µ\n{NUMBERS}"],
    ids=lambda text: text[:12],
)
def test_each_encoding_gives_the_same_text(tmp_path, text, encoding):
    assert read(tmp_path, text.encode(encoding)) == text


@given(text=st.text(st.characters(categories=("L", "M", "N", "P", "S")), max_size=12))
def test_utf8_is_never_read_as_anything_else(tmp_path_factory, text):
    assert read(tmp_path_factory.getbasetemp(), text.encode()) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "cp1252"])
def test_the_last_letter_of_a_large_file_counts(tmp_path, encoding):
    text = "0.5,resnet18\n" * 800_000 + "# µ"  # Past 10 MB, the library decodes in another way.
    assert read(tmp_path, text.encode(encoding))[-4:] == "\n# µ"


def test_a_utf8_mark_before_windows_text_is_no_part_of_the_first_row(tmp_path):
    assert read(tmp_path, codecs.BOM_UTF8 + "5 µs".encode("cp1252")) == "5 µs"


@pytest.mark.parametrize(
    ("comment", "encoding"), [("注意、メモ", "shift_jis"), ("šťastný", "cp1250"), ("Å", "mac_roman")]
)
def test_a_comment_in_another_code_page_does_not_stop_a_file(tmp_path, comment, encoding):
    signs = "1×3 – 5\xa0µs, 8 mm², “a”"
    lines = read(tmp_path, f"# {comment}\n".encode(encoding) + signs.encode("cp1252")).split("\n")
    assert (lines[0][0], lines[1:]) == ("#", [signs.replace("\xa0", " ")])


@pytest.mark.parametrize(
    "data",
    [b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "a: 1".encode("utf-16")[:-1], bytes(range(256))],
    ids=["picture", "cut-utf-16", "every-byte"],
)
def test_other_bytes_are_refused(tmp_path, data):
    with pytest.raises(InputError, match=r"file\.txt.*this is not plain text.*save it as UTF-8"):
        read(tmp_path, data)
