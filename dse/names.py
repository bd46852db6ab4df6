"""Names that users chose, made fit for a folder, an MLflow key or a terminal."""

import functools
import hashlib
import re


@functools.lru_cache(maxsize=1024)
def safe_name(name: str) -> str:
    """The name itself where it is plain. Otherwise its plain characters and a hash, which keeps names apart."""
    plain = re.sub(r"[^\w.-]+", "-", name)[:60].strip(".-")
    return name if plain == name else f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:6]}".lstrip("-")


def printable(text: object) -> str:
    line = str(text)
    return line if line.isprintable() else "".join(letter if letter.isprintable() else " " for letter in line)
