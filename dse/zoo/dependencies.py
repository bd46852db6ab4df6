"""What a user's factory depends on: its own modules, the files that it opens, and the installed packages."""

import functools
import hashlib
import os
import re
import site
import sys
import sysconfig
from pathlib import Path
from typing import Any

import psutil

_LARGEST_HASHED_BYTES = 16 << 20  # A checkpoint is known by its size and time instead.
_OWN_PACKAGES = ("compiler", "dse", "simulator")
_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/")
# Code that may build another model each time, whatever its files hold.
_UNREPEATABLE = re.compile(rb"\b(environ|getenv|argv|from_pretrained|urlopen)\b")

_watches: list["Watch"] = []


def fingerprint(path: str | os.PathLike[str]) -> str:
    try:
        status = os.stat(path)
        if status.st_size > _LARGEST_HASHED_BYTES or not os.path.isfile(path):
            return f"{status.st_size} {status.st_mtime_ns}"
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    except OSError:
        return "absent"


def installed_packages() -> list[str]:
    """Names with versions, as the folders of their metadata give them."""
    return sorted(path.name for folder in _library_folders() for path in Path(folder).glob("*.dist-info"))


def local_modules() -> dict[str, str]:
    """The file of each loaded module that is neither installed nor ours."""
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    return {
        name: file
        for name, file in files.items()
        if isinstance(file, str) and os.path.isabs(file) and name.partition(".")[0] not in _OWN_PACKAGES
        if not file.startswith(_library_folders())
    }


class Watch:
    """Notes the files that are read inside a `with` block."""

    def __init__(self, module: str) -> None:
        self.opened: set[str] = set()
        self._module = module
        self._loaded_before: dict[str, object] = {}

    def __enter__(self) -> "Watch":
        _listen()
        self._loaded_before = {name: sys.modules[name] for name in local_modules()}
        _watches.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        _watches.remove(self)

    def fingerprints(self) -> dict[str, str] | None:
        """None where the files cannot vouch for the result."""
        modules, started = self._modules_used(), psutil.Process().create_time()
        for name, file in modules.items():
            may_be_outdated = self._was_loaded(name) and os.path.getmtime(file) > started
            if may_be_outdated or _UNREPEATABLE.search(Path(file).read_bytes()):
                return None
        own = tuple(os.path.join(sys.modules[name].__path__[0], "") for name in _OWN_PACKAGES)
        skipped = (*_library_folders(), *_SYSTEM_FOLDERS, *own)
        data = {path for path in self.opened if not path.startswith(skipped) and "__pycache__" not in path}
        return {path: fingerprint(path) for path in sorted({*modules.values(), *data})}

    def _was_loaded(self, name: str) -> bool:
        return self._loaded_before.get(name) is sys.modules[name]

    def _modules_used(self) -> dict[str, str]:
        """Those that were imported now; and of those loaded earlier, each whose name stands in one that is used."""
        files = {name: file for name, file in local_modules().items() if os.path.isfile(file)}
        words = set(self._module.split("."))
        used: dict[str, str] = {}
        while new := [n for n in files if n not in used and (not self._was_loaded(n) or n.split(".")[-1] in words)]:
            for name in new:
                used[name] = files[name]
                words.update(re.findall(r"\w+", Path(files[name]).read_text(errors="replace")))
            words.discard("__main__")
        return used


@functools.cache
def _library_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders += [*site.getsitepackages(), site.getusersitepackages()]
    return tuple(sorted({os.path.join(folder, "") for folder in folders}))


@functools.cache
def _listen() -> None:
    """An audit hook cannot be removed, so there is one, idle while nobody watches."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if _watches and event == "open" and not isinstance(arguments[0], int):
            path, _, flags = arguments
            if not flags & (os.O_WRONLY | os.O_CREAT) and not os.path.isdir(path):
                _watches[-1].opened.add(os.path.abspath(os.fsdecode(path)))

    sys.addaudithook(hook)
