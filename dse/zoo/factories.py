"""A user's own model: `path/to/file.py:factory` or `package.module:factory`."""

import contextlib
import importlib
import inspect
import sys
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from compiler.frontends.pytorch.module_paths import tensors_in
from dse.zoo.example import Example, sample
from dse.zoo.names import ModelName, Source
from simulator.errors import InputError, nearest_choice
from simulator.support.parsing.shapes import InputShape


def build(name: ModelName, shapes: list[InputShape], with_numbers: bool) -> Example:
    """To be called inside `imports_for(name)`, which the model needs too as it runs."""
    from_file = name.source is Source.FILE_FACTORY
    module = _run_file(Path(name.target)) if from_file else importlib.import_module(name.target)
    model, examples = _model_and_examples(name, _call_factory(name, module))
    if isinstance(model, nn.Module):
        with contextlib.suppress(NotImplementedError):  # An exported module keeps the mode that it was made in.
            model.eval()
    if shapes:
        return _on_shapes(model, shapes, examples)
    if examples is None and _needs_arguments(model):
        raise InputError(
            f"{name.text} needs an input shape: give one, such as --input 1x3x224x224, "
            "or let the factory return (model, example_inputs)"
        )
    if isinstance(examples, Mapping):
        return Example(model, (), dict(examples))
    return Example(model, tuple(examples or ()), {})


def usual_input(name: ModelName) -> None:
    return None


def _run_file(path: Path) -> types.ModuleType:
    module = types.ModuleType(f"dse_model_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _call_factory(name: ModelName, module: types.ModuleType) -> Any:
    found: Any = module
    for part in name.factory.split("."):
        if not hasattr(found, part):
            choices = [key for key in dir(found) if not key.startswith("_") and callable(getattr(found, key, None))]
            hint = nearest_choice(part, choices) if choices else "it defines no function"
            raise InputError(f"{name.text}: there is no '{part}'; {hint}")
        found = getattr(found, part)
    return found(**name.options) if callable(found) and not isinstance(found, nn.Module) else found


def _model_and_examples(name: ModelName, made: Any) -> tuple[Any, Any]:
    model, examples = made, None
    if isinstance(made, tuple | list) and len(made) >= 2:
        is_packed = len(made) == 2 and isinstance(made[1], tuple | list | Mapping)
        model, examples = made[0], made[1] if is_packed else made[1:]
    if isinstance(model, torch.export.ExportedProgram):
        examples = examples or model.example_inputs[0] or model.example_inputs[1]
        model = model.module()
    if not callable(model):
        raise InputError(f"{name.text} must return a model or (model, example_inputs), not {type(model).__name__}")
    return model, examples


def _needs_arguments(model: Any) -> bool:
    try:
        inspect.signature(getattr(model, "forward", model)).bind()
    except (TypeError, ValueError):
        return True
    return isinstance(model, nn.Module) and any(inspect.signature(model.forward).parameters)


def _on_shapes(model: Any, shapes: list[InputShape], examples: Any) -> Example:
    """Shapes take the places of the examples that hold tensors, in order. Flags and numbers stay as they are."""
    by_keyword = isinstance(examples, Mapping)
    given: dict[Any, Any] = dict(examples) if by_keyword else dict(enumerate(examples or ()))
    places = [place for place, example in given.items() if tensors_in(example)]
    samples = _samples(model, shapes, [given[place] for place in places])
    given.update(zip(places, samples, strict=False))
    left_out, further = places[len(samples) :], samples[len(places) :]
    if not by_keyword:
        return Example(model, (*list(given.values())[: min(left_out, default=None)], *further), {})
    if further:
        raise InputError(f"{len(shapes)} shapes are given, but the factory's tensors are only {places}")
    return Example(model, (), {key: value for key, value in given.items() if key not in left_out})


def _samples(model: Any, shapes: list[InputShape], examples: list[Any]) -> tuple[torch.Tensor, ...]:
    """A shape without a dtype takes that of the example in its place, or else what the first layer reads."""
    dtype, device = torch.float32, torch.device("cpu")
    if isinstance(model, nn.Module) and (weight := next(model.parameters(), None)) is not None:
        first = next(module for module in model.modules() if list(module.parameters(recurse=False)))
        reads_tokens = isinstance(first, nn.Embedding | nn.EmbeddingBag) and len(shapes[0][0]) <= 2
        dtype, device = torch.int64 if reads_tokens else weight.dtype, weight.device
    with torch.device("meta" if device.type == "meta" else "cpu"):
        dtypes = [getattr(example, "dtype", dtype) for example in examples] + [dtype] * len(shapes)
        return tuple(sample(shape, kind).to(device) for shape, kind in zip(shapes, dtypes, strict=False))
