"""Captured workloads on disk. An entry is served only while all that made it is unchanged."""

import contextlib
import functools
import hashlib
import importlib.metadata
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import compiler
from compiler.workload import Workload
from dse.zoo import dependencies
from dse.zoo.names import ModelName, Source, module_origin
from simulator.errors import InputError
from simulator.support.cache_folder import cache_folder, write_to_cache
from simulator.support.parsing.shapes import InputShape

_FACTORIES = (Source.FILE_FACTORY, Source.MODULE_FACTORY)


class Entry:
    """Two files: the workload, and a list of the user's files that it came from."""

    def __init__(self, name: ModelName, shapes: list[InputShape]) -> None:
        self._name = name
        self._files: dict[str, str] | None = {}  # None once it is clear that the result must not be kept.
        key = None if _table_is_overridden() else _key(name, shapes)
        self._stem = cache_folder() / "workloads" / key if key else None

    def load(self) -> Workload | None:
        if self._stem is None:
            return None
        try:
            origin = json.loads(self._stem.with_suffix(".json").read_bytes())
            if all(dependencies.fingerprint(path) == seen for path, seen in origin["files"].items()):
                workload = Workload.load(self._stem.with_suffix(".arrow"))
                return workload if workload.digest == origin["digest"] else None
        except (OSError, InputError, ValueError, LookupError, TypeError, AttributeError):
            pass
        return None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        if self._name.source not in _FACTORIES:
            yield
            return
        with dependencies.Watch(self._name.target if self._name.source is Source.MODULE_FACTORY else "") as watch:
            yield
        self._files = watch.fingerprints()

    def store(self, workload: Workload) -> None:
        if self._stem is None or self._files is None:
            return
        origin = json.dumps({"digest": workload.digest, "files": self._files})
        write_to_cache(self._stem.with_suffix(".arrow"), workload.save)
        write_to_cache(self._stem.with_suffix(".json"), lambda path: path.write_text(origin))


def _table_is_overridden() -> bool:
    overrides = sys.modules.get("compiler.frontends.pytorch.overrides")
    return bool(overrides and overrides.OVERRIDES)


def _key(name: ModelName, shapes: list[InputShape]) -> str | None:
    parts: list[object] = [name.source.name, name.target, name.factory, name.options, shapes, _own_source()]
    parts += map(importlib.metadata.version, ("torch", "torchvision"))
    if name.source is Source.HUGGING_FACE:
        from dse.zoo.hub import config_file

        parts += [importlib.metadata.version("transformers"), dependencies.fingerprint(config_file(name.target))]
    if name.source in _FACTORIES:
        parts += [os.getcwd(), os.environ.get("PYTHONPATH"), dependencies.installed_packages()]
    if name.source is Source.MODULE_FACTORY:
        parts.append(module_origin(name.target))
    try:
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
    except TypeError:  # An option such as a class has no stable text.
        return None


@functools.cache
def _own_source() -> str:
    folder = Path(compiler.__file__).parent
    files = [*folder.glob("frontends/pytorch/**/*.py"), *folder.glob("workload/*.py")]
    files += Path(__file__).parent.glob("*.py")
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(files))).hexdigest()
