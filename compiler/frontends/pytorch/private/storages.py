"""Storages and tensors of the add-on device, laid over CPU memory."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from compiler.frontends.pytorch.private.operators import cpu_view_kernel


def storage_over(memory: torch.UntypedStorage) -> torch.UntypedStorage:
    """A storage of the add-on device that lies in CPU memory."""
    device = torch.device(torch._C._get_privateuse1_backend_name(), 0)
    storage: Any = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), device, memory.nbytes())
    storage.memory = memory
    return storage


def memory_of(storage: torch.UntypedStorage) -> torch.UntypedStorage:
    if not hasattr(storage, "memory"):  # PyTorch made this one itself, as an alias or with no bytes.
        alias = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), torch.device("cpu"), storage.nbytes())
        storage.memory = alias if storage.nbytes() else torch.UntypedStorage(0)  # type: ignore[attr-defined]
    return storage.memory  # type: ignore[attr-defined]


def repoint(storage: torch.UntypedStorage, memory: torch.UntypedStorage) -> None:
    """Follows memory that has grown. All views of the storage follow with it."""
    for replacement in (torch.UntypedStorage(0), memory):  # A swap needs equal sizes, or one side empty.
        storage._swap_data_ptr_(storage_over(replacement))  # type: ignore[attr-defined]


def with_flags_of(source: Tensor, tensor: Tensor) -> Tensor:
    """Lazy conjugation and negation."""
    if source.is_conj():
        torch._C._set_conj(tensor, True)
    if source.is_neg():
        torch._C._set_neg(tensor, True)
    return tensor


def tensor_over(storage: torch.UntypedStorage, like: Tensor) -> Tensor:
    tensor = torch._C._acc.create_empty_tensor((0,), like.dtype)
    point_at(tensor, storage, like)
    return tensor


def point_at(tensor: Tensor, storage: torch.UntypedStorage, like: Tensor) -> None:
    set_storage = cpu_view_kernel(torch.ops.aten.set_.source_Storage_storage_offset)
    set_storage(tensor, storage, like.storage_offset(), like.shape, like.stride())


def make_storages_copyable(name: str, upload: Callable[[torch.UntypedStorage], torch.UntypedStorage]) -> None:
    """The device has no allocator, so `deepcopy` and `torch.load` would crash in making a storage."""
    clone, move = torch.UntypedStorage.clone, torch.UntypedStorage.to

    def clone_anywhere(storage: torch.UntypedStorage) -> Any:
        return upload(memory_of(storage)) if storage.device.type == name else clone(storage)

    def move_anywhere(storage: torch.UntypedStorage, *, device: Any, non_blocking: bool = False) -> Any:
        if torch.device(device).type == name:
            return storage if storage.device.type == name else upload(storage.cpu())
        return move(storage, device=device, non_blocking=non_blocking)

    torch.UntypedStorage.clone = clone_anywhere  # type: ignore[method-assign, assignment]
    torch.UntypedStorage.to = move_anywhere  # type: ignore[method-assign, assignment]
