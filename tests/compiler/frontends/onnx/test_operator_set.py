"""The onnx package's own test cases for every standard op."""

import warnings
from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from compiler.frontends.importers import import_file
from simulator.errors import InputError
from tests.compiler.frontends.onnx.models import assert_well_formed, save

CASES_FOR_AN_OP = 10  # At most; a few ops have a hundred.
HOST_OPS = {"DequantizePacked", "Det", "ImageDecoder", "MelWeightMatrix", "RegexFullMatch", "TfIdfVectorizer"}
FAIR_REFUSALS = ("depends on the data", "depend on the data", "is not a tensor", "--input (or", "version_converter")
# Views, conversions between widths of real numbers, and ops that in some cases hand their input on.
MAY_BE_FREE = """Cast CastLike CenterCropPad Clip Constant DequantizeLinear Dropout DynamicQuantizeLinear Einsum Expand
    EyeLike Flatten Gather Identity If Max Mean Min OptionalGetElement OptionalHasElement QuantizeLinear
    ReduceSum Reshape Shape Size Slice Split SplitToSequence Squeeze Sum Transpose Unsqueeze"""


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in collect_testcases(None) if len(case.model.graph.node) == 1]
    by_op = defaultdict(list)
    for case in cases:
        by_op[case.model.graph.node[0].op_type].append(case)
    folder, found = tmp_path_factory.mktemp("cases"), []
    for case in (case for group in by_op.values() for case in group[:: 1 + len(group) // CASES_FOR_AN_OP]):
        model, (inputs, outputs) = onnx.ModelProto.FromString(case.model.SerializeToString()), case.data_sets[0]
        for declared, value in list(zip(model.graph.input, inputs, strict=False))[1:]:
            if isinstance(value, np.ndarray | np.generic) and value.dtype == np.int64:  # Shapes and axes, mostly.
                model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), declared.name))
        try:
            outcome = import_file(save(model, folder))
        except InputError as error:
            outcome = error
        is_empty = any(0 in getattr(each, "shape", getattr(each, "dims", ())) for each in (*inputs, *outputs))
        found.append((case.name, model.graph.node[0], is_empty, outcome))
    return found


def workloads(outcomes):
    return [each for each in outcomes if not isinstance(each[-1], InputError)]


def test_nearly_all_are_read_and_the_rest_are_refused_for_a_stated_limit(outcomes):
    refusals = [(name, str(outcome)) for name, _, _, outcome in outcomes if isinstance(outcome, InputError)]
    assert [each for each in refusals if not any(words in each[1] for words in FAIR_REFUSALS)] == []
    assert len(refusals) < 0.05 * len(outcomes)


def test_every_workload_is_well_formed(outcomes):
    for *_, workload in workloads(outcomes):
        assert_well_formed(workload)


def test_no_work_is_free(outcomes):
    free = {node.op_type for _, node, is_empty, workload in workloads(outcomes) if not (workload.ops or is_empty)}
    assert free <= set(MAY_BE_FREE.split())


def test_only_text_images_and_rarities_go_to_the_host(outcomes):
    on_host = {node.op_type for _, node, _, workload in workloads(outcomes) if workload.host_ops and not node.domain}
    assert {op for op in on_host if not op.startswith("String")} <= HOST_OPS
