"""Text files, whichever editor saved them, and the paths that they name."""

import codecs
import json
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import charset_normalizer

from simulator.errors import InputError, nearest_choice

_LINE_END = re.compile("\r{0,2}\n|[\r\x85\u2028\u2029]")
_ODD_SPACE = re.compile("[\xa0\u2000-\u200a\u202f\u205f\u3000]")
_INVISIBLE = re.compile("[\ufeff\u200b\u200e\u200f\u2060\x0c]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff]")


class LocatedError(InputError):
    """An `InputError` that already names its file."""


def error_at(path: str | os.PathLike[str], line: int | None, message: str) -> LocatedError:
    message = re.sub(r"(\S{300})\S+", r"\1...", message)  # It may quote a damaged value of any length.
    return LocatedError(f"{path}, line {line}: {message}" if line else f"{path}: {message}")


@contextmanager
def located(path: str | os.PathLike[str], line: int | None, key: str = "") -> Iterator[None]:
    """Puts the file, the line and the key in front of any `InputError` that has no place yet."""
    try:
        yield
    except LocatedError:
        raise
    except InputError as error:
        message = str(error)
        subject, _, rest = message.partition(" ")
        if subject == key.rpartition(".")[2] and rest.startswith(("must ", "cannot ", "sets ")):
            message = rest  # The key is said once.
        raise error_at(path, line, f"{key}: {message}" if key else message) from None


def read_text(path: str | os.PathLike[str], max_bytes: int) -> str:
    """The file's text with `\\n` line ends, plain spaces and no invisible marks."""
    try:
        with open(path, "rb") as file:
            too_large = os.fstat(file.fileno()).st_size > max_bytes
            data = b"" if too_large else file.read(max_bytes + 1)  # A pipe has no size.
    except FileNotFoundError:
        raise InputError(no_such_file(Path(path))) from None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if too_large or len(data) > max_bytes:
        raise error_at(path, None, f"the file is past the limit of {max_bytes >> 20} MiB for its kind")
    with located(path, None):
        text = _decode(data)
    text = _INVISIBLE.sub("", _ODD_SPACE.sub(" ", _LINE_END.sub("\n", text))).rstrip("\x1a\x00")
    if control := _CONTROL.search(text):
        line = text.count("\n", 0, control.start()) + 1
        raise error_at(path, line, f"this is not plain text (it holds {control[0]!r}); save it as UTF-8 text")
    return text


def _decode(data: bytes) -> str:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise InputError("this is a workbook or an archive; unpack it, or save it as text")
    data = data.removeprefix(codecs.BOM_UTF8)  # An editor may keep the mark and go on in Windows-1252.
    # The first of these that is valid wins. The last takes every byte, and has the spaces and signs of Windows-1252.
    # With no chunk to judge, the library does not ask which looks most like prose, which misreads keys and numbers.
    encodings = [json.detect_encoding(data), "cp1252", "cp1256"]
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=encodings, steps=1, chunk_size=0, preemptive_behaviour=False
    )
    return str(matches[0])


def is_file(path: Path) -> bool:
    """True for pipes too, and False for a name that the system would refuse."""
    return os.path.exists(path) and not os.path.isdir(path)


def named_path(name: str, folder: Path) -> Path:
    """The path that a file in `folder` means by `name`, which may have Windows' backslashes."""
    path = folder / os.path.expanduser(name)
    return path if os.path.exists(path) else folder / os.path.expanduser(name.replace("\\", "/"))


def find_file(name: str, folder: Path, shipped: Iterable[Path], kind: str) -> Path:
    """The file at the path `name`, or else the shipped file of that name."""
    path = named_path(name, folder)
    if is_file(path):
        return path
    by_name = {file.stem: file for file in shipped}
    if (plain := unicodedata.normalize("NFKC", name).strip().lower()) in by_name:
        return by_name[plain]
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder; name the {kind} file")
    if path.suffix or "/" in name:
        raise InputError(no_such_file(path))
    if is_file(with_suffix := Path(f"{path}.yaml")):
        raise InputError(f"unknown {kind} '{name}'; did you mean '{with_suffix}'?")
    raise InputError(f"unknown {kind} '{name:.80}', and no file has that name; {nearest_choice(name, by_name)}")


def no_such_file(path: Path) -> str:
    try:
        neighbours = [file.name for file in path.parent.iterdir() if file.suffix.lower() == path.suffix.lower()]
    except (OSError, ValueError):
        neighbours = []
    hint = nearest_choice(path.name, neighbours) if neighbours else ""
    return f"there is no file {path}" + (f"; {hint}" if hint.endswith("?") else "")
