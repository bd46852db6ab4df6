"""From the name of a model to its workload: shipped models, torchvision, Hugging Face, factories and files."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from compiler.workload import Workload
from dse.zoo import cache
from dse.zoo.names import ModelName, Source, model_names, resolve
from simulator.errors import InputError
from simulator.support.parsing.shapes import InputShape, format_inputs, parse_inputs

if TYPE_CHECKING:
    from dse.zoo.example import Example

__all__ = ["build_model", "check_model", "load_workload", "model_names"]


def check_model(model: str) -> None:
    """Refuses an unknown name or a missing file, without importing torch."""
    resolve(model)


def load_workload(model: str, input: str | None = None, **options: Any) -> Workload:
    """The workload of any `MODEL` of the command line. A cached one is served without importing torch."""
    name, shapes = resolve(model, options), _shapes(input)
    if name.source in (Source.SAVED, Source.IMPORTED):
        return _read_file(name, shapes)
    entry = cache.Entry(name, shapes)
    if (workload := entry.load()) is None:
        with _stdout_to_stderr(), entry.watching():
            from dse.zoo.building import capture_model

            workload = capture_model(name, shapes)
        entry.store(workload)
    return workload


def build_model(model: str, input: str | None = None, **options: Any) -> "Example":
    """The callable with its `args` and `kwargs`: seeded CPU tensors, or meta tensors for a very large model."""
    name, shapes = resolve(model, options), _shapes(input)
    if name.source in (Source.SAVED, Source.IMPORTED):
        raise InputError(f"{model} is a file of shapes, not a PyTorch model that can be run; name a model or a factory")
    with _stdout_to_stderr():
        from dse.zoo.building import build_example

        return build_example(name, shapes, with_numbers=True)


def _shapes(input: object) -> list[InputShape]:
    return [] if input is None else parse_inputs(input)


def _read_file(name: ModelName, shapes: list[InputShape]) -> Workload:
    if name.options:
        raise InputError(f"{name.text} is a file and takes no options, such as '{next(iter(name.options))}'")
    if name.source is Source.IMPORTED:
        from compiler.frontends.importers import import_file

        with _stdout_to_stderr():
            return import_file(name.target, format_inputs(shapes) or None)
    if shapes:
        raise InputError(f"{name.text} is a saved workload, whose shapes are fixed; leave out the input")
    return Workload.load(name.target)


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """What a model prints, from Python or from C, must not end up in a report that is piped on."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, AttributeError):  # A stream may be closed or absent.
            sys.stdout.flush()
            saved = os.dup(1)
            stack.callback(os.close, saved)
            stack.callback(os.dup2, saved, 1)
            stack.callback(sys.stdout.flush)
            os.dup2(2, 1)
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        yield
