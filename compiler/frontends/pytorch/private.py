"""Every private PyTorch call that the front end makes. A new torch version needs a look at this file alone."""

import contextlib
import ctypes
import functools
import importlib
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch._ops import OpOverload as Operator
from torch._ops import OpOverloadPacket as OperatorFamily
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils import _python_dispatch
from torch.utils._python_dispatch import TorchDispatchMode as DispatchMode
from torch.utils._pytree import tree_leaves

from simulator.errors import InputError

__all__ = ["DispatchMode", "Operator", "OperatorFamily", "tree_leaves"]

TORCH_SERIES = "2.14"


def check_torch_version(version: str = torch.__version__) -> None:
    if version.split(".")[:2] != TORCH_SERIES.split("."):
        raise InputError(
            f"npu-dse rests on private calls of torch {TORCH_SERIES}, but torch {version} is installed; "
            f"run: pip install 'torch=={TORCH_SERIES}.*'"
        )


check_torch_version()

unobserved = _python_dispatch._disable_current_modes
below_autograd = torch._C._AutoDispatchBelowAutograd
_raise_pending_exception = ctypes.pythonapi.PyErr_Occurred  # ctypes raises whatever is pending after a call.
next_autograd_number = torch.autograd._get_sequence_nr


class Signature(NamedTuple):
    namespace: str
    name: str  # Without the overload: "add_".
    arguments: tuple[str, ...]
    defaults: dict[str, Any]
    written: tuple[str, ...]  # Arguments that the op changes.
    results: tuple[str, ...]  # Those of them that only take a result: `out=`.


@functools.cache
def signature_of(op: Operator) -> Signature:
    namespace, _, name = op._schema.name.partition("::")
    arguments = op._schema.arguments
    return Signature(
        namespace,
        name,
        tuple(argument.name for argument in arguments),
        {argument.name: argument.default_value for argument in arguments if argument.has_default_value()},
        tuple(argument.name for argument in arguments if argument.alias_info and argument.alias_info.is_write),
        tuple(argument.name for argument in arguments if argument.is_out),
    )


def call(op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A Python kernel gets a number where C++ passed one wrapped as a tensor, and not every op takes that back."""
    if any(
        isinstance(args[index], int | float | complex) for index in _strict_tensor_positions(op) if index < len(args)
    ):
        return op.overloadpacket(*args, **kwargs)
    return op(*args, **kwargs)


@functools.cache
def _strict_tensor_positions(op: Operator) -> list[int]:
    if torch._C._should_allow_numbers_as_tensors(signature_of(op).name):
        return []
    return [index for index, argument in enumerate(op._schema.arguments) if isinstance(argument.type, torch.TensorType)]


def operator_names() -> list[str]:
    """Such as "aten::add.Tensor"."""
    return torch._C._dispatch_get_all_op_names()


def operator_named(full_name: str) -> Operator:
    namespace, _, rest = full_name.partition("::")
    name, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")


def names_with_kernel(key: str) -> list[str]:
    return torch._C._dispatch_get_registrations_for_dispatch_key(key)


def has_kernel(op: Operator, key: str) -> bool:
    return torch._C._dispatch_has_kernel(op.name()) and torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)


def kernel_of(op: Operator, key: str) -> Callable[..., Any]:
    """The kernel itself; `op.decompose` would prefer a Python decomposition, which eager PyTorch never runs."""
    return functools.partial(op._op_dk, getattr(DispatchKey, key))


def cpu_view_kernel(op: Operator) -> Callable[..., Tensor]:
    """The CPU's view kernels touch only metadata, so they serve any device."""
    return functools.partial(op.redispatch, DispatchKeySet(DispatchKey.CPU))


def python_decomposition(op: Operator) -> Callable[..., Any]:
    from torch._decomp import decomposition_table

    return decomposition_table[op]


@contextlib.contextmanager
def temporary_library(namespace: str) -> Iterator[torch.library.Library]:
    with torch.library._scoped_library(namespace, "IMPL") as library:
        yield library


@contextlib.contextmanager
def mode_pushed(mode: DispatchMode) -> Iterator[None]:
    """Unlike `with mode`, this touches only the state of the calling thread."""
    _python_dispatch._push_mode(mode)
    try:
        yield
    finally:
        _python_dispatch._pop_mode()


def is_thread_observed() -> bool:
    return torch._C._len_torch_dispatch_stack() > 0


def storage_key(tensor: Tensor) -> StorageWeakRef:
    """Equal for all views of one storage. It keeps no data alive, yet no later storage can take its identity."""
    return StorageWeakRef(unwrapped(tensor).untyped_storage())


def is_held_by_python(tensors: list[Tensor], index: int) -> bool:
    """Whether user code holds `tensors[index]`, and not just an autograd graph or a view of it."""
    ours = 2  # The list and the argument of getrefcount.
    # All C++ owners together hold one reference.
    from_cpp = tensors[index]._use_count() > 1  # type: ignore[attr-defined]
    return sys.getrefcount(tensors[index]) > ours + from_cpp


def keywords_of_hooked_call() -> dict[str, Any]:
    """For a global forward pre-hook, which PyTorch gives only the positional arguments."""
    return sys._getframe(2).f_locals.get("kwargs", {})


def unwrapped(tensor: Tensor) -> Tensor:
    """The tensor inside the wrappers of `vmap` and `grad`."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


def running_backward_number() -> int | None:
    """In a backward pass, what `next_autograd_number` was when the forward op ran."""
    node = torch._C._current_autograd_node()
    return None if node is None else node._sequence_nr()


def register_backend(name: str, module: object) -> None:
    taken_by = torch._C._get_privateuse1_backend_name()
    if taken_by != "privateuseone":
        raise InputError(f"PyTorch has room for one add-on device and '{taken_by}' holds it; use dse.capture instead")
    # An add-on device becomes the default accelerator, for which data loaders would then try to pin memory.
    accelerator = torch._C._accelerator_getAccelerator()
    torch._C._accelerator_getAccelerator = lambda: accelerator
    torch.utils.backend_registration._setup_privateuseone_for_python_backend(name, module, device_guard=_Guard())
    # DataParallel would take it for a GPU too, and move a CPU model there.
    data_parallel: Any = importlib.import_module("torch.nn.parallel.data_parallel")
    available = data_parallel._get_available_device_type
    data_parallel._get_available_device_type = lambda: None if (kind := available()) == name else kind


class _Guard(torch._C._acc.DeviceGuard):
    """Autograd calls this while the exception of a hook unwinds. Left pending, that would abort the process."""

    set_aside = threading.local()

    def type_(self) -> Any:
        try:
            _raise_pending_exception()
        except BaseException as error:
            self.set_aside.error = error
        return torch._C._autograd.DeviceType.PrivateUse1


def add_kernel(library: torch.library.Library, op: Operator, kernel: Callable[..., Any], key: str) -> None:
    """`Library.impl` without its bookkeeping, which is slow for a thousand kernels."""
    library.m.impl(op.name().partition("::")[2], key, kernel, False)  # type: ignore[union-attr]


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


def run_backward_on_calling_thread() -> None:
    """Autograd starts its threads at the first backward pass, and has none for a device registered after that."""
    run = torch.autograd._engine_run_backward

    @functools.wraps(run)
    def run_here(*args: Any, **kwargs: Any) -> Any:
        uses_threads = torch.autograd.is_multithreading_enabled() and torch.cuda.is_initialized()
        try:
            with torch.autograd.set_multithreading_enabled(uses_threads):
                return run(*args, **kwargs)
        finally:
            if error := vars(_Guard.set_aside).pop("error", None):
                raise error from None

    torch.autograd._engine_run_backward = run_here


def hidden_from_dynamo(function: Callable[..., Any]) -> Callable[..., Any]:
    """A compiled function must not trace into a kernel. `torch.compiler.disable` would import Dynamo, for seconds."""
    frames = torch._C._dynamo.eval_frame
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(*[frames._FrameAction.SKIP] * 2))
    return function


@contextlib.contextmanager
def unobserved_below_autograd() -> Iterator[None]:
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), below_autograd():
        yield


def point_at(tensor: Tensor, storage: torch.UntypedStorage, like: Tensor) -> None:
    set_storage = cpu_view_kernel(torch.ops.aten.set_.source_Storage_storage_offset)
    set_storage(tensor, storage, like.storage_offset(), like.shape, like.stride())


def bypass_inductor(wanted: Callable[[Tensor], bool]) -> None:
    """Graphs that hold a `wanted` tensor run as they are; all others go to Inductor as before."""
    compile_graph = torch._TorchCompileInductorWrapper.__call__

    @functools.wraps(compile_graph)
    def route(self: Any, graph: torch.fx.GraphModule, inputs: Any, **options: Any) -> Any:
        values = tree_leaves([inputs, [node.meta.get("example_value") for node in graph.graph.nodes]])
        if any(isinstance(value, Tensor) and wanted(value) for value in values):
            return graph.forward
        return compile_graph(self, graph, inputs, **options)

    torch._TorchCompileInductorWrapper.__call__ = route  # type: ignore[method-assign, assignment]


def enter_around_compiled_calls(backend: Callable[..., Any], context: Callable[[], Any]) -> None:
    """Every call of a function compiled for `backend` runs inside `context()`, across its graph breaks."""

    def set_with_context(wrapper: Any, name: str, value: Any) -> None:
        object.__setattr__(wrapper, name, value)
        if value is backend:
            wrapper.backend_ctx_ctor = context

    # Not `__init__`, which is already running when the backend's entry point brings us here.
    torch._TorchCompileWrapper.__setattr__ = set_with_context  # type: ignore[method-assign]


def full_name_of(op: object) -> str:
    if isinstance(op, Operator):
        return op.name()
    return (
        getattr(op, "_qualified_op_name", None) or getattr(op, "_qualname", None) or getattr(op, "__name__", repr(op))
    )


def stored_values(tensor: Tensor) -> int:
    """Of a sparse or an MKL-DNN tensor."""
    if tensor.is_mkldnn:
        return tensor.numel()
    return (tensor._values() if tensor.is_sparse else tensor.values()).numel()


@contextlib.contextmanager
def without_mkldnn() -> Iterator[None]:
    was_enabled = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    try:
        yield
    finally:
        torch._C._set_mkldnn_enabled(was_enabled)


def is_building_a_graph() -> bool:
    keys = torch._C._TorchDispatchModeKey
    is_traced = any(torch._C._get_dispatch_mode(key) for key in (keys.PROXY, keys.FUNCTIONAL))
    return is_traced or torch.compiler.is_exporting() or torch._guards.TracingContext.try_get() is not None


def wraps_tensors(kind: Any) -> bool:
    return kind.__torch_dispatch__ is not Tensor.__torch_dispatch__ and kind is not torch._subclasses.FakeTensor


def is_transformed() -> bool:
    """Whether a `torch.func` transform such as `vmap` is running."""
    return torch._C._are_functorch_transforms_active()


def run_control_flow(op: Any, *args: Any, **kwargs: Any) -> Any:
    """A higher-order op such as `torch.cond`, as the plain Python that eager PyTorch has for it."""
    if op.name() == "cond":
        predicate, if_true, if_false, operands = args
        return (if_true if predicate else if_false)(*operands)
    if op.name() == "while_loop":
        goes_on, body, carried, fixed = args
        while goes_on(*carried, *fixed):
            carried = body(*carried, *fixed)
        return tuple(carried)
    return op.py_kernels[DispatchKey.CompositeExplicitAutograd](*args, **kwargs)
