"""A model together with inputs to call it on."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from simulator.errors import InputError, nearest_choice
from simulator.support.parsing.shapes import InputShape, format_inputs

LARGEST_COMPUTED_PARAMETERS = 1_000_000_000
_FEWEST_VALUES_FOR_STATISTICS = 16


class Example(NamedTuple):
    model: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def sample(shape: InputShape, default_dtype: torch.dtype = torch.float32) -> Tensor:
    """Floats lie in [0, 1), as pixels do. Ones suit the rest, whether they are masks or indices."""
    sizes, dtype_name = shape
    dtype = getattr(torch, dtype_name) if dtype_name else default_dtype
    return torch.rand(sizes, dtype=dtype) if dtype.is_floating_point else torch.ones(sizes, dtype=dtype)


def batch_and_length(name: str, shapes: list[InputShape], default: tuple[int, int]) -> tuple[int, int]:
    if not shapes:
        return default
    (sizes, dtype), *others = shapes
    if others or len(sizes) != 2 or dtype not in (None, "int32", "int64"):
        raise InputError(f"{name} takes token ids as BATCHxLENGTH, such as 1x128, not {format_inputs(shapes)}")
    return sizes[0], sizes[1]


def check_options(name: str, options: Mapping[str, Any], known: Iterable[str]) -> None:
    known = list(known)
    for option in options:
        if option not in known:
            hint = nearest_choice(option, known) if known else "it takes none"
            raise InputError(f"{name} has no option '{option}'; {hint}")


def count_parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def calibrate(model: nn.Module, *inputs: Any, **keyword_inputs: Any) -> None:
    """Sets each batch norm to the statistics of these inputs. Else random weights let activations die or explode."""

    def set_statistics(norm: Any, arguments: tuple[Tensor]) -> None:
        if not arguments[0].numel():  # A detector's head, where nothing was found.
            return
        values = arguments[0].transpose(0, 1).flatten(1)
        if values.shape[1] < _FEWEST_VALUES_FOR_STATISTICS:
            values = values.flatten()
        variance, mean = torch.var_mean(values, dim=-1, correction=0)
        norm.running_mean.copy_(mean)
        # The floor keeps a nearly constant channel from magnifying rounding errors.
        norm.running_var.copy_(variance + 0.1 * variance.mean())
        if norm.weight is not None and not norm.weight.any():
            norm.weight.fill_(0.5)  # Some residual branches start switched off.

    norms = [module for module in model.modules() if getattr(module, "running_var", None) is not None]
    if norms:
        hooks = [norm.register_forward_pre_hook(set_statistics) for norm in norms]
        with torch.no_grad():
            model(*inputs, **keyword_inputs)
        for hook in hooks:
            hook.remove()
