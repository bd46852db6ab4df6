"""Single ops, against hand calculations and NumPy."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import dse
from compiler.frontends.onnx.strides import reshaped
from compiler.workload import Kind, Role, View, Work
from simulator.errors import InputError
from tests.compiler.frontends.onnx.models import assert_well_formed, names


@pytest.mark.parametrize(
    ("attributes", "padding", "side"),
    [
        ('auto_pad="SAME_UPPER"', [0, 1], (4, 5)),
        ('auto_pad="SAME_LOWER"', [1, 1], (4, 5)),
        ('auto_pad="VALID"', [0, 0], (3, 4)),
        ("pads=[2,0,0,1]", [2, 0], (4, 4)),
    ],
)
def test_padding_of_a_convolution(read, attributes, padding, side):
    text = f"(float[1,2,8,9] x) => (y) {{ y = Conv<strides=[2,2], {attributes}>(x, w) }}"
    (op,) = read(text, w=(4, 2, 3, 3)).ops
    assert (op.attrs["padding"], op.outputs[0].shape) == (padding, (1, 4, *side))
    assert op.macs == 4 * side[0] * side[1] * 2 * 9


def test_a_transposed_convolution_counts_from_its_input(read):
    text = "(float[1,8,10,10] x) => (y) { y = ConvTranspose<strides=[2,2], group=2, output_shape=[20,20]>(x, w) }"
    (op,) = read(text, w=(8, 2, 4, 4)).ops
    assert (op.macs, op.attrs["padding"], op.outputs[0].shape) == (800 * 2 * 16, [1, 1], (1, 4, 20, 20))


def test_a_pool_in_ceil_mode(read):
    (op,) = read("(float[1,2,8,8] x) => (y) { y = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x) }").ops
    assert (op.kind, op.outputs[0].shape, op.work) == (Kind.POOL, (1, 2, 4, 4), Work(2 * 16 * 9))


def test_gemm_flags(read):
    text = "(float[5,3] x) => (y) { y = Gemm<transA=1, transB=1, alpha=2.0, beta=0.0>(x, w, c) }"
    (op,) = read(text, w=(7, 5), c=(7,)).ops
    assert [(view.shape, view.strides) for view in op.inputs] == [((3, 5), (1, 3)), ((5, 7), (1, 5))]
    assert op.attrs == {"alpha": 2.0}


@pytest.mark.parametrize(
    ("a", "b", "macs"),
    [("4", "4", 4), ("4", "3,4,5", 60), ("2,3,4", "4", 24), ("2,1,3,4", "5,4,6", 720), ("3,4", "2,4,5", 120)],
)
def test_matmul_broadcasts_and_promotes(read, a, b, macs):
    workload = read(f"(float[{a}] a, float[{b}] b) => (y) {{ y = MatMul(a, b) }}")
    assert (names(workload), workload.macs) == (["MatMul"], macs)
    assert_well_formed(workload)


@pytest.mark.parametrize(
    ("equation", "shapes", "macs"),
    [
        ("bhqd,bhkd->bhqk", ["2,3,5,4", "2,3,6,4"], 2 * 3 * 5 * 6 * 4),
        ("bqhd,hdo->bqo", ["2,5,3,4", "3,4,7"], 10 * 12 * 7),
        ("...ij,...jk", ["1,3,4", "6,4,5"], 6 * 3 * 4 * 5),
        ("ij,jk,kl->il", ["2,3", "3,4", "4,5"], 2 * 3 * 4 + 2 * 4 * 5),
        ("i,j->ij", ["3", "4"], 0),
        ("ii->", ["4,4"], 0),
    ],
)
def test_einsum(read, equation, shapes, macs):
    inputs, operands = ([form.format(*each) for each in enumerate(shapes)] for form in ("float[{1}] x{0}", "x{0}"))
    workload = read(f'({", ".join(inputs)}) => (y) {{ y = Einsum<equation="{equation}">({", ".join(operands)}) }}')
    assert workload.macs == macs
    assert workload.ops
    assert_well_formed(workload)


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers_run_step_by_step(read, op, gates):
    text = f'(float[5,2,6] x) => (y) {{ y = {op}<hidden_size=8, direction="bidirectional">(x, w, r, b) }}'
    workload = read(text, w=(2, gates * 8, 6), r=(2, gates * 8, 8), b=(2, gates * 16))
    assert workload.macs == 2 * 5 * 2 * gates * 8 * (6 + 8)
    assert [op.kind for op in workload.ops] == 2 * [Kind.MATMUL, *5 * [Kind.MATMUL, Kind.VECTOR]]
    assert_well_formed(workload)


def test_grouped_query_attention_with_a_past(read):
    workload = read(
        """(float[1,1,32] q, float[1,1,16] k, float[1,1,16] v, float[1,2,9,8] old_k, float[1,2,9,8] old_v)
        => (y, all_k, all_v) {
            y, all_k, all_v = Attention<q_num_heads=4, kv_num_heads=2>(q, k, v, "", old_k, old_v) }""",
        opset=23,
    )
    assert [op.kind for op in workload.ops] == [Kind.CONCAT, Kind.CONCAT, Kind.ATTENTION]
    assert workload.macs == 2 * 4 * 10 * 8
    assert sum(buffer.is_output for buffer in workload.buffers) == 3


def test_an_op_without_a_rule_is_read_through_the_standards_definition(read):
    workload = read("(float[1,2,5,8] x) => (y) { y = Attention<softcap=30.0>(x, x, x) }", opset=23)
    assert (workload.macs, workload.host_ops) == (2 * 2 * 5 * 5 * 8, [])
    assert "Tanh" in names(workload)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("v = Transpose<perm=[2,0,1]>(x)", lambda x: x.transpose(2, 0, 1)),
        ("v = Slice(x, minus_five, big, two, two)", lambda x: x[:, :, -5::2]),
        ("u, v = Split<axis=1, num_outputs=2>(x)", lambda x: x[:, 2:]),
        ("v = Gather<axis=2>(x, minus_five)", lambda x: x[:, :, [-5]]),
        ("u = Unsqueeze(x, two) v = Expand(u, wide)", lambda x: np.broadcast_to(x[:, :, None], (2, 4, 3, 6))),
        ("u = Transpose<perm=[2,0,1]>(x) v = Flatten(u)", lambda x: x.transpose(2, 0, 1).reshape(6, 8)),
    ],
)
def test_views_pick_the_elements_that_numpy_does(read, body, expected):
    constants = {"minus_five": [-5], "big": [2**63 - 1], "two": [2], "wide": [3, 1]}
    (op,) = read(f"(float[2,4,6] x) => (y) {{ {body} y = Relu(v) }}", **constants).ops
    numbers, view = np.arange(48), op.inputs[0]
    seen = np.lib.stride_tricks.as_strided(numbers[view.offset :], view.shape, np.array(view.strides) * 8)
    np.testing.assert_array_equal(seen, expected(numbers.reshape(2, 4, 6)))


def test_a_reshape_that_strides_cannot_express_is_a_copy(read):
    workload = read("(float[2,4,6] x) => (y) { t = Transpose<perm=[0,2,1]>(x) y = Flatten(t) }")
    assert [op.kind for op in workload.ops] == [Kind.MOVE]


@settings(max_examples=200)
@given(st.data())
def test_a_reshape_is_a_view_exactly_where_it_is_in_pytorch(data):
    tensor = torch.arange(4 * 6 * 2 * 3).reshape(4, 6, 2, 3)
    tensor = tensor[tuple(data.draw(st.sampled_from([slice(None)] * 3 + [slice(0, None, 2)])) for _ in range(4))]
    tensor = tensor.permute(data.draw(st.permutations(range(4))))
    first = data.draw(st.sampled_from([n for n in range(1, 25) if tensor.numel() % n == 0]))
    second = data.draw(st.sampled_from([n for n in range(1, 25) if tensor.numel() // first % n == 0]))
    wanted = tensor.reshape(first, second, -1)
    view = reshaped(View(0, tuple(tensor.shape), tensor.stride()), wanted.shape)
    assert (view is not None) == (wanted.data_ptr() == tensor.data_ptr())
    assert view is None or torch.equal(tensor.as_strided(view.shape, view.strides), wanted)


def test_an_embedding_reads_only_its_rows(read):
    workload = read("(int64[1,5] ids) => (y) { y = Gather(table, ids) }", table=(1000, 16))
    assert workload.ops[0].attrs["touched"] == [[80, 16], None, None]
    assert [(each.role, each.element_bytes) for each in workload.buffers[:2]] == [(Role.WEIGHT, 0), (Role.INPUT, 8)]


def test_division_is_simple_only_by_a_constant(read):
    workload = read("(float[10] x) => (y) { a = Div(x, c) y = Div(c, a) }", c=())
    assert [op.work for op in workload.ops] == [Work(simple=10), Work(special=10)]


@pytest.mark.parametrize(("opset", "axes"), [(11, [1, 2]), (13, [1])])
def test_softmax_changed_its_meaning_in_opset_13(read, opset, axes):
    (op,) = read("(float[2,3,4] x) => (y) { y = Softmax<axis=1>(x) }", opset=opset).ops
    assert op.attrs == {"axes": axes, "softmax": True}


@pytest.mark.parametrize(
    ("body", "opset"),
    [("GreaterOrEqual(x, x)", 12), ("Upsample(x, scales)", 9), ("GroupNormalization<num_groups=2>(x, g, g)", 18)],
)
def test_old_versions_that_the_onnx_package_does_not_infer(read, body, opset):
    workload = read(f"(float[1,4,3,3] x) => (y) {{ y = {body} }}", opset=opset, scales=(4,), g=(2,))
    assert (workload.ops[0].outputs[0].elements, workload.notes) == (36, ())


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("Conv(x, wrong)", "filter of 4x5x3x3 .* does not fit an input of 1x2x4x4"),
        ("Conv<dilations=[2,2], strides=[2,2]>(x, w)", "too small"),
        ("Conv<strides=[0,1]>(x, w)", "strides must be 1 or more"),
        ("Reshape(x, shape)", "Reshape.*1x2x4x4"),
        ("MatMul(x, w)", "MatMul node 'y': cannot take 1x2x4x4, 4x2x3x3"),
        ("Relu(nowhere)", "nothing produces the tensor 'nowhere'"),
    ],
)
def test_shapes_that_do_not_fit_are_refused(read, body, message):
    with pytest.raises(InputError, match=message):
        read(f"(float[1,2,4,4] x) => (y) {{ y = {body} }}", w=(4, 2, 3, 3), wrong=(4, 5, 3, 3), shape=[3, 5])


@pytest.mark.parametrize(("mode", "after"), [("linear", 20), ("cubic", 20), ("linear", 17), ("linear", 41)])
def test_an_antialiasing_filter_is_as_wide_as_pytorchs(read, mode, after):
    def resize(x):
        return torch.nn.functional.interpolate(x, (after, after), mode=f"bi{mode}", antialias=True)

    columns = torch.eye(30).view(30, 1, 1, 30).expand(30, 1, 30, 30)
    taps = int((resize(columns)[:, 0, 0].abs() > 1e-5).sum(0).max())  # The columns that reach one output.
    text = f'(float[1,1,30,30] x) => (y) {{ y = Resize<mode="{mode}", antialias=1>(x, , , sizes) }}'
    imported, captured = read(text, sizes=[1, 1, after, after]), dse.capture(resize, torch.rand(1, 1, 30, 30))
    assert imported.ops[0].work == captured.ops[0].work == Work((after * taps) ** 2)
