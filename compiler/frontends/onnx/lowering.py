"""Steps into ops, through one table of rules. A step without a rule is a host op."""

from collections.abc import Sequence

from compiler.frontends.onnx.builder import Builder, Rule
from compiler.frontends.onnx.graph import Notes, Step, Tensor, blame, doubting, present, shape_text
from compiler.frontends.onnx.rules import (
    einsum,
    elementwise,
    experts,
    matrix,
    movement,
    pooling,
    recurrent,
    rowwise,
    vector,
)
from compiler.frontends.tables import joined
from compiler.workload import Kind, Workload
from compiler.workload.deployment import deployed
from compiler.workload.op_costs import SIMPLE

RULES: dict[str, Rule] = joined(
    *(module.RULES for module in (einsum, elementwise, experts, matrix, movement, pooling, recurrent, rowwise, vector))
)


def has_rule(step: Step) -> bool:
    return matrix.is_plain_attention(step) if step.op == "Attention" else step.op in RULES


def is_idle_product(step: Step) -> bool:
    """Such as that of an expert that gets no token. It costs nothing, but its weights still take memory."""
    return step.op in ("Gemm", "MatMul") and not step.inputs[0].elements and not step.outputs[0].elements


def lower(steps: Sequence[Step], outputs: Sequence[Tensor], notes: Notes) -> Workload:
    builder = Builder(notes)
    builder.last_reads = {tensor: position for position, step in enumerate(steps) for tensor in present(step.inputs)}
    builder.last_reads |= dict.fromkeys(outputs, len(steps))
    for position, step in enumerate(steps):
        builder.step, builder.position = step, position
        if (guess := step.guess) and not guess.is_bound:
            notes.add(
                f"The cost of these ops rests on a guess of {shape_text(guess.shape)} for the output of {guess.op}, "
                f'unless its shape is given with --input "{guess.name}=SHAPE"',
                step.label,
            )
        with blame(step.label), doubting(step.guess):
            (_keep_weights if is_idle_product(step) else RULES[step.op] if has_rule(step) else _host)(builder, step)
    workload = builder.finish(outputs)
    computed = (view.buffer for tensor, view in builder.views.items() if tensor.is_from_positions)
    from_positions = {builder.final_numbers[each]: SIMPLE for each in computed if each in builder.final_numbers}
    return deployed(workload, from_positions.get)


def _keep_weights(builder: Builder, step: Step) -> None:
    builder.unread_weights += [
        view.buffer for view in builder.operands(each for each in step.inputs if each and each.is_constant)
    ]


def _host(builder: Builder, step: Step) -> None:
    builder.emit(Kind.HOST, [builder.view(each) for each in present(step.inputs) if each.elements], builder.results())
