"""ONNX files, without torch and without running them.

Three passes: `tracer` walks the graph into a flat list of steps with known shapes, `patterns` puts back together what
exporters take apart, and `lowering` turns each step into views and ops.
"""

from pathlib import Path

from compiler.frontends.onnx.graph_inputs import bind_inputs
from compiler.frontends.onnx.lowering import lower
from compiler.frontends.onnx.model_file import load_model
from compiler.frontends.onnx.patterns import recompose
from compiler.frontends.onnx.tracer import GraphTracer
from compiler.workload import Workload
from simulator.errors import InputError
from simulator.support.parsing.limits import MAX_MACS


def read_onnx(path: Path, input: str | None = None) -> Workload:
    try:
        model = load_model(path)
        tracer = GraphTracer(model, path.parent)
        outputs = tracer.trace(bind_inputs(model.graph, input, tracer.symbols, tracer.notes))
        workload = lower(recompose(tracer.steps, outputs), outputs, tracer.notes)
        if max(workload.macs, sum(sum(op.work) for op in workload.ops)) > MAX_MACS:
            raise InputError(f"the model is past the limit of {MAX_MACS:,} operations")
    except InputError as error:
        raise InputError(" ".join(f"{path}: {error}".split())) from None
    return workload
