"""RNN, GRU and LSTM: one product for the inputs of all time steps, then a product and a cell for each step."""

from compiler.frontends.onnx.builder import Builder, Rule
from compiler.frontends.onnx.graph import MAX_NODES, Step, Tensor, present
from compiler.frontends.onnx.rules.matrix import emit_matmul
from compiler.frontends.onnx.strides import narrow, permute, select, transpose
from compiler.workload import Kind, Role, View, Work
from compiler.workload.op_costs import work_of
from simulator.errors import InputError

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_CELL_WORK = {  # For each hidden unit. A sigmoid is one simple and one special operation.
    "RNN": Work(1, 1),  # Add, tanh.
    "GRU": Work(9, 3),  # Three adds, two sigmoids, the reset, tanh, and three for the blend.
    "LSTM": Work(11, 5),  # Four adds, three sigmoids, two tanh, three multiplies and the cell's add.
}


def _recurrent(builder: Builder, step: Step) -> None:
    batch_first = bool(step.attrs.get("layout"))
    x, weights, recurrence = (builder.view(tensor) for tensor in step.inputs[:3])
    x = transpose(x, 0, 1) if batch_first else x
    (length, batch, features), (directions, gates, hidden) = x.shape, recurrence.shape
    if gates != _GATES[step.op] * hidden:
        raise InputError(f"its weights have {gates} rows for {hidden} hidden units; export the model again")
    if 2 * length * directions > MAX_NODES:
        raise InputError(f"with its loops unrolled, the model is past the limit of {MAX_NODES:,} ops")
    if (lengths := step.input(4)) and not lengths.is_constant:
        builder.notes.add("Every sequence is taken at its full length", step.label)

    def initial(tensor: Tensor | None, direction: int) -> View:
        if tensor is None:
            return builder.allocate((batch, hidden), role=Role.WEIGHT)  # Zeros.
        return select(builder.view(tensor), int(batch_first), direction)

    def of_direction(view: View, direction: int) -> View:
        """A buffer of its own, because SRAM keeps whole buffers from one time step to the next."""
        part = select(view, 0, direction)
        return builder.copy(part) if directions > 1 else part

    rows = builder.reshape(x, (length * batch, features))
    history = builder.allocate((length, batch, directions, hidden))  # As the next layer reads it.
    last_hidden, last_cell = [*step.outputs, None, None][1:3]
    finals = {tensor: builder.allocate((directions, batch, hidden)) for tensor in present([last_hidden, last_cell])}
    for direction in range(directions):
        biases = [select(builder.view(each), 0, direction) for each in present([step.input(3)])]
        peepholes = [select(builder.view(each), 0, direction) for each in present([step.input(7)])]
        input_bias, hidden_bias = (
            [builder.copy(narrow(each, 0, start, gates)) for each in biases] for start in (0, gates)
        )
        from_inputs = builder.allocate((length * batch, gates))
        emit_matmul(builder, rows, transpose(select(weights, 0, direction)), from_inputs, *input_bias)

        state_weights = transpose(of_direction(recurrence, direction))
        state = [initial(step.input(index), direction) for index in ((5, 6) if step.op == "LSTM" else (5,))]
        is_backward = direction == 1 or step.attrs["direction"] == "reverse"
        for time in reversed(range(length)) if is_backward else range(length):
            from_state = builder.allocate((batch, gates))
            emit_matmul(builder, state[0], state_weights, from_state, *hidden_bias)
            carried = state if step.op == "GRU" else state[1:]
            state = [select(select(history, 0, time), 1, direction), *(builder.allocate(c.shape) for c in state[1:])]
            operands = [narrow(from_inputs, 0, time * batch, batch), from_state, *carried, *peepholes]
            builder.emit(Kind.VECTOR, operands, state, work_of(_CELL_WORK[step.op], batch * hidden))
        for tensor, view in zip((last_hidden, last_cell), state, strict=False):
            if tensor is not None:
                builder.emit(Kind.MOVE, [view], [select(finals[tensor], 0, direction)])

    builder.bind(step.outputs[0], permute(history, (1, 0, 2, 3) if batch_first else (0, 2, 1, 3)))
    for tensor, view in finals.items():
        builder.bind(tensor, transpose(view, 0, 1) if batch_first else view)


RULES: dict[str, Rule] = dict.fromkeys(_GATES, _recurrent)
