"""The model's own name for the module that is running, forward or backward."""

import contextlib
import dataclasses
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from compiler.frontends.pytorch import private
from compiler.frontends.pytorch.memory import is_plain

_DEEPEST_NESTING = 8


class _Stack(threading.local):
    def __init__(self) -> None:
        self.paths: list[str] = []


class ModulePaths:
    def __init__(self, on_model_call: Callable[[nn.Module, list[Tensor]], None]) -> None:
        self._on_model_call = on_model_call
        self._path_of: weakref.WeakKeyDictionary[nn.Module, str] = weakref.WeakKeyDictionary()
        self._path_by_autograd_number: dict[int, str] = {}
        self._stack = _Stack()
        self._thread = threading.get_ident()
        self.ran_on_other_thread = False

    @property
    def inside_model(self) -> bool:
        return bool(self._stack.paths)

    def current(self) -> str:
        if self._stack.paths:
            self._path_by_autograd_number.setdefault(private.next_autograd_number() - 1, self._stack.paths[-1])
            return self._stack.paths[-1]
        number = private.running_backward_number()
        return "" if number is None else f"{self._path_by_autograd_number.get(number, '')} (backward)".lstrip()

    def name_modules(self, model: nn.Module, arguments: list[Tensor]) -> None:
        if model not in self._path_of:
            for path, module in model.named_modules():
                self._path_of.setdefault(module, _tidy(path))
        self._on_model_call(model, arguments)

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        with (
            warnings.catch_warnings(),
            register_module_forward_pre_hook(self._enter),
            register_module_forward_hook(self._leave, always_call=True),
        ):
            warnings.filterwarnings("ignore", r"Using `torch.compile\(module\)` when there are global hooks")
            yield

    def _enter(self, module: nn.Module, arguments: tuple[Any, ...]) -> None:
        paths = self._stack.paths
        if not paths:
            self.ran_on_other_thread |= threading.get_ident() != self._thread and not private.is_thread_observed()
            self.name_modules(module, tensors_in([arguments, private.keywords_of_hooked_call()]))
        paths.append(self._path_of.get(module, paths[-1] if paths else ""))

    def _leave(self, *_: object) -> None:
        del self._stack.paths[-1:]


def _tidy(path: str) -> str:
    """Leaves out the wrapper that `torch.compile` adds."""
    return ".".join(part for part in path.split(".") if part != "_orig_mod") if "_orig_mod" in path else path


def state_of(model: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """Each parameter, buffer and plain tensor attribute, with the path of its module."""
    for path, module in model.named_modules():
        held = [*module.parameters(recurse=False), *module.buffers(recurse=False), *vars(module).values()]
        for tensor in held:
            if isinstance(tensor, Tensor) and not nn.parameter.is_lazy(tensor) and is_plain(tensor):
                yield _tidy(path), private.unwrapped(tensor)


def tensors_in(value: Any, depth: int = 0) -> list[Tensor]:
    """The tensors in lists, dicts, dataclasses and plain objects such as a KV cache; not those of a module."""
    if isinstance(value, Tensor):
        return [private.unwrapped(value)]
    if depth > _DEEPEST_NESTING or isinstance(value, nn.Module | torch.optim.Optimizer | type(torch) | type):
        return []
    if isinstance(value, Mapping):
        items = list(value.values())
    elif isinstance(value, list | tuple | set | frozenset):
        items = list(value)
    elif dataclasses.is_dataclass(value):
        items = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    else:
        items = list(getattr(value, "__dict__", {}).values())
    return [tensor for item in items for tensor in tensors_in(item, depth + 1)]
