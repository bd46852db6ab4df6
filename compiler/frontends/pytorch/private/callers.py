"""Where a call comes from: the tree of modules, the one that is hooked, or the forward op of a gradient."""

import sys
from typing import Any

import torch

next_autograd_number = torch.autograd._get_sequence_nr


def running_backward_number() -> int | None:
    """In a backward pass, what `next_autograd_number` was when the forward op ran."""
    node = torch._C._current_autograd_node()
    return None if node is None else node._sequence_nr()


def keywords_of_hooked_call() -> dict[str, Any]:
    """For a global forward pre-hook, which PyTorch gives only the positional arguments."""
    return sys._getframe(2).f_locals.get("kwargs", {})


def children_of(module: torch.nn.Module) -> dict[str, torch.nn.Module | None]:
    """The live table, which takes any name; `add_module` refuses one such as "forward"."""
    return module._modules
