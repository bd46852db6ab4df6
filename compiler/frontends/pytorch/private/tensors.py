"""What lies behind a tensor: its storage, its wrappers and its holders."""

import sys
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils import _pytree

tree_leaves = _pytree.tree_leaves


def storage_key(tensor: Tensor) -> StorageWeakRef:
    """Equal for all views of one storage. It keeps no data alive, yet no later storage can take its identity."""
    return StorageWeakRef(unwrapped(tensor).untyped_storage())


def is_held_by_python(tensors: list[Tensor], index: int) -> bool:
    """Whether user code holds `tensors[index]`, and not just an autograd graph or a view of it."""
    ours = 2  # The list and the argument of getrefcount.
    # All C++ owners together hold one reference.
    from_cpp = tensors[index]._use_count() > 1  # type: ignore[attr-defined]
    return sys.getrefcount(tensors[index]) > ours + from_cpp


def unwrapped(tensor: Tensor) -> Tensor:
    """The tensor inside the wrappers of `vmap` and `grad`."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


def stored_values(tensor: Tensor) -> int:
    """Of a sparse or an MKL-DNN tensor."""
    if tensor.is_mkldnn:
        return tensor.numel()
    return (tensor._values() if tensor.is_sparse else tensor.values()).numel()


def wraps_tensors(kind: Any) -> bool:
    return kind.__torch_dispatch__ is not Tensor.__torch_dispatch__ and kind is not torch._subclasses.FakeTensor
