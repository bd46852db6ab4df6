"""Turns the operator calls of a run into steps over buffers."""

import gc
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from compiler.frontends.pytorch import private, rules
from compiler.frontends.pytorch.call import (
    SEQUENCES,
    Call,
    Operand,
    Step,
    changed_by,
    leaves,
    outputs_of,
    tensors_among,
)
from compiler.frontends.pytorch.memory import (
    Block,
    Memory,
    Origin,
    distinct_elements,
    is_plain,
    numbers_of,
    reach,
    real_dtype,
)
from compiler.frontends.pytorch.module_paths import ModulePaths, state_of
from compiler.frontends.pytorch.overrides import override_for, override_named
from compiler.frontends.pytorch.quantized.declaration import Declaration
from compiler.frontends.pytorch.whole_ops import recurrence
from compiler.workload import Kind
from compiler.workload.op_costs import SIMPLE
from compiler.workload.routing import Routing


class Trace:
    def __init__(self, keep_numbers: bool = False) -> None:
        self.memory = Memory(keep_numbers)
        self.steps: list[Step] = []
        self.paths = ModulePaths(self._meet_model)
        self.notes: list[str] = []
        self.batch: int | None = None
        self.routing = Routing()
        self.usual_format = ""  # Of the numbers that have none of their own, where the model declares one.
        self.sized_by_data: list[Step] = []
        self.host_reads: list[tuple[int, int]] = []  # The buffer, and how many steps came before.
        self.unpacked: dict[int, tuple[Any, list[Any]]] = {}  # Packed weights, and the same as real numbers.
        self._host_read_floats = self._host_read_results = False  # More than one float; integers that the run made.
        self._made: list[weakref.ref[Tensor]] = []
        self._trained: dict[int, weakref.ref[Tensor]] = {}
        self._models: weakref.WeakSet[nn.Module] = weakref.WeakSet()
        self._lock = threading.RLock()

    def run(self, op: private.Operator, arguments: dict[str, Any], compute: Callable[[], Any]) -> Any:
        """Computes one call and records it. A call that raises leaves no step."""
        with self._lock:
            if isinstance(weight := arguments.get("self"), nn.Parameter) and rules.initializes(op):
                self.memory.forget(weight)  # Making a model is not running it.
                return compute()
            operands = {name: self._describe(value) for name, value in arguments.items()}
            result = compute()
            outputs = outputs_of(op, arguments, result)
            self.watch(outputs)
            if rules.only_allocates(op) and is_plain(result):
                self.memory.bind(result, Origin.MADE)
            elif outputs:
                self._add_steps(op, arguments, operands, outputs)
            else:
                call = Call(op, rules.name_of(op), operands, [], self.memory)
                if rules.answers_python(call):
                    call.outputs.append(self.memory.scratch((1,), torch.int64))
                    self._add_answer(call)
                for tensor in tensors_among(list(arguments.values())):
                    self.read_by_host(tensor)
            return result

    def see_view(self, op: private.Operator, source: Any, result: Any) -> None:
        self.watch(tensors_among(result))
        if isinstance(source, Tensor) and is_plain(source):
            self._note_state(source)
            if rules.name_of(op) == "lift_fresh":
                self.memory.bind(source, self._origin_of_literal(source))

    def watch(self, tensors: list[Tensor]) -> None:
        self._made += map(weakref.ref, tensors)

    def declare_inputs(self, tensors: list[Tensor]) -> None:
        for tensor in filter(is_plain, tensors):
            block = self.memory.block_of(tensor)
            block.origin, block.is_declared = Origin.GIVEN, True
        self._note_batch(tensors)

    def _note_batch(self, inputs: list[Tensor]) -> None:
        if inputs and self.batch is None:
            self.batch = max(inputs[0].shape[0], 1) if inputs[0].dim() > 1 and is_plain(inputs[0]) else 1

    def declare_formats(self, model: nn.Module, declaration: Declaration) -> None:
        self.usual_format = declaration.rest
        self.notes += declaration.notes
        for name, weight in model.named_parameters(remove_duplicate=False) if declaration.weights else ():
            if name in declaration.weights:
                block = self.memory.block_of(weight)
                block.format, block.input_format = declaration.weights[name], declaration.inputs.get(name, "")

    def declare_cache(self, declaration: Declaration, values: Any) -> None:
        for tensor in declaration.cache_among(values) if declaration.cache_among else ():
            self.memory.block_of(tensor).format = declaration.cache

    def declare_outputs(self, tensors: list[Tensor]) -> None:
        for tensor in filter(is_plain, tensors):
            if (buffer := self.memory.find(tensor)) is not None:
                self.memory.blocks[buffer].is_output = True

    def read_by_host(self, tensor: Tensor) -> None:
        if is_plain(tensor) and (buffer := self.memory.find(tensor)) is not None:
            block = self.memory.blocks[buffer]
            block.is_output = True
            self.host_reads.append((buffer, len(self.steps)))
            self._host_read_floats |= block.dtype.is_floating_point and block.elements > 1
            self._host_read_results |= _is_integer(block.dtype) and block.origin is Origin.MADE

    def declare_survivors(self) -> None:
        """What outlives the run is an output: gradients, optimizer state, caches and results kept in variables."""
        self.declare_outputs(self._gradients())
        read = {operand.view.buffer for step in self.steps for operand in step.inputs}
        if any(self.memory.find(tensor) in read for tensor in self._held_tensors()):
            gc.collect()  # Else the workload would depend on when cycles were last collected.
        self.declare_outputs(self._held_tensors())

    def _gradients(self) -> list[Tensor]:
        trained = (ref() for ref in self._trained.values())
        return tensors_among([tensor.grad for tensor in trained if tensor is not None and tensor.is_leaf])

    def _held_tensors(self) -> list[Tensor]:
        alive = list({id(tensor): tensor for ref in self._made if (tensor := ref()) is not None}.values())
        tensor = None  # The loop's name must not count as a holder.
        held = [alive[index] for index in range(len(alive)) if private.is_held_by_python(alive, index)]
        blocks = [(t, self.memory.blocks[b]) for t in filter(is_plain, held) if (b := self.memory.find(t)) is not None]
        return [t for t, block in blocks if block.origin is Origin.MADE and not block.is_output]

    def _meet_model(self, model: nn.Module, arguments: list[Tensor]) -> None:
        with self._lock, private.without_function_modes():  # Else each look at a tensor is a call to the recorder.
            if model not in self._models:
                self._models.add(model)
                for owner, tensor in state_of(model):
                    block = self.memory.block_of(tensor)
                    block.owner = block.owner or owner
                    block.is_expert |= "expert" in owner.lower() and isinstance(tensor, nn.Parameter)
                    if block.origin is Origin.FOUND:
                        block.origin = Origin.STATE
            self._note_batch(arguments)
            for tensor in filter(is_plain, arguments):
                self.memory.block_of(tensor).is_argument = True

    def _origin_of_literal(self, tensor: Tensor) -> Origin:
        """Numbers from Python are constants, unless they may be the run's own: back from NumPy, or a chosen token."""
        if (tensor.dim() and self._host_read_floats) or (_is_integer(tensor.dtype) and self._host_read_results):
            return Origin.GIVEN
        return Origin.STATE if self.paths.inside_model else Origin.FOUND

    def _note_state(self, tensor: Tensor, block: Block | None = None) -> None:
        if tensor.requires_grad and tensor.is_leaf:
            self._trained[id(tensor)] = weakref.ref(tensor)
        if (block is None or block.origin is Origin.FOUND) and isinstance(tensor, nn.Parameter):
            block = block or self.memory.block_of(tensor)
            if block.origin is Origin.FOUND:
                block.origin = Origin.STATE

    def _describe(self, value: Any) -> Any:
        if isinstance(value, SEQUENCES):
            return [self._describe(item) for item in value]
        if not isinstance(value, Tensor):
            return value
        if not is_plain(value):
            return self.memory.opaque(value)
        buffer = self.memory.buffer_of(value)
        block = self.memory.blocks[buffer]
        self._note_state(value, block)
        if block.dtype == real_dtype(value):
            block.elements = max(block.elements, reach(value))  # It may have been resized.
        else:
            elements = block.elements * block.dtype.itemsize // value.element_size()
            source, buffer = buffer, self.memory.bind(value, Origin.MADE, elements)
            if elements:
                step = rules.movement.reinterpret(self.memory.whole(source), self.memory.whole(buffer))
                self._append([self._as_registered(step)])
                self._keep_numbers(value)
        return self.memory.operand(value, buffer)

    def _add_steps(
        self, op: private.Operator, arguments: dict[str, Any], operands: dict[str, Any], outputs: list[Tensor]
    ) -> None:
        changed = {id(tensor) for tensor in changed_by(op, arguments)}
        written = [self._place(op, tensor, id(tensor) in changed) for tensor in outputs]
        call = Call(op, rules.name_of(op), operands, written, self.memory)
        sized_by_data = rules.is_sized_by_data(call)
        if not any(operand.elements for operand in written):
            if not (sized_by_data and call.inputs[0].elements):
                return
            steps = [self._as_registered(rules.fruitless_search(call))]
        else:
            tensors = tensors_among(list(arguments.values())) + outputs
            steps = self._apply_rule(call, all(map(is_plain, tensors)))
        for tensor in outputs:
            self._keep_numbers(tensor)
        if rules.is_random(op):
            self._mark_random(steps[0], outputs)
        self._append(steps)
        if sized_by_data:
            self.sized_by_data += steps

    def _add_answer(self, call: Call) -> None:
        """The op gave Python a number or nothing, yet it has read its tensors."""
        override = override_for(call.op)
        work = override.work if override else SIMPLE if call.op.namespace == "aten" else None
        looked_at = max(operand.elements for operand in call.inputs)
        step = call.step(Kind.HOST, reference=lambda *_: torch.zeros(1))
        self._append([rules.at_cost(step, work, looked_at)])

    def _apply_rule(self, call: Call, is_strided: bool) -> list[Step]:
        if override := override_for(call.op):
            return [
                rules.on_host(call) if override.work is None else rules.at_cost(call.step(Kind.HOST), override.work)
            ]
        found = rules.rule_for(call.op) if is_strided else None
        if not found and any(isinstance(value, torch.ScriptObject) for value in leaves(list(call.arguments.values()))):
            self.notes.append(
                f"'{call.name}' holds packed weights that cannot be read, so their bytes are not counted."
            )
        try:
            steps = (found or rules.on_host)(call)
        except Exception as error:  # The op has run, so the model is right and the rule is at fault.
            self.notes.append(
                f"npu-dse has no cost for this use of '{call.name}' ({type(error).__name__}: {error!s:.100}), "
                "so it is counted as a host op."
            )
            steps = rules.on_host(call)
        return [self._as_registered(step, call) for step in (steps if isinstance(steps, list) else [steps])]

    def _as_registered(self, step: Step, call: Call | None = None) -> Step:
        """A rule may print a step under another name than its operator's, and an entry of that name covers it."""
        override = override_named(step.name)
        if override is None:
            return step
        if call and override.like:
            self.notes.append(
                f"The function registered for '{step.name}' does not cover '{call.name}', which is printed under that "
                f"name but takes its own arguments; register one for '{call.name}' too."
            )
            return step
        if call and step.kind is Kind.ROWWISE:  # Only that kind gives a reference its rows as a matrix.
            step.reference = call.step(Kind.HOST).reference
        return rules.at_cost(step, override.work)

    def _place(self, op: private.Operator, tensor: Tensor, in_place: bool) -> Operand:
        """The operand that an op writes. Only a whole activation that is overwritten gets a new buffer."""
        if tensor.is_mkldnn:
            self.notes.append("TorchScript hides its ops on MKL-DNN tensors; leave out optimize_for_inference.")
        if not is_plain(tensor):
            return self.memory.opaque(tensor, made=True)
        buffer = self.memory.find(tensor)
        if buffer is not None and in_place:
            block = self.memory.blocks[buffer]
            is_whole = distinct_elements(tensor) == block.elements and not rules.updates_a_part(op)
            if (is_whole and block.origin is Origin.MADE) or reach(tensor) > block.elements:
                buffer = None
        if buffer is None:
            # Some kernels, such as those of losses, leave a small result in a large storage.
            buffer = self.memory.bind(tensor, Origin.MADE, reach(tensor))
        return self.memory.operand(tensor, buffer)

    def _keep_numbers(self, tensor: Tensor) -> None:
        if self.memory.keep_numbers and is_plain(tensor):
            self.memory.block_of(tensor).after = numbers_of(tensor)

    def _mark_random(self, step: Step, outputs: list[Tensor]) -> None:
        step.must_run = True
        if self.memory.keep_numbers:  # A draw cannot be made again, so its reference repeats it.
            with private.unobserved():
                drawn = [tensor.detach().to("cpu", copy=True) for tensor in outputs if tensor.numel()]
            step.reference = lambda *_: drawn

    def _append(self, steps: list[Step]) -> None:
        path = self.paths.current()
        for step in steps:
            step.must_run |= recurrence.is_running and step.kind is Kind.MATMUL
            # Scripted and exported models run no hooks below their root, but a weight tells whose op this is.
            step.module = path or self._owner_among(step.inputs)
        self.steps += steps

    def _owner_among(self, operands: list[Operand]) -> str:
        return next(filter(None, (self.memory.blocks[operand.view.buffer].owner for operand in operands)), "")


def _is_integer(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex or dtype is torch.bool)
