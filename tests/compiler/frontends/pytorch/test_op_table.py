"""Each op has a class and a cost, and its steps say what PyTorch computed."""

import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

import dse
from compiler.frontends.pytorch import private, record, rules
from compiler.frontends.pytorch.recorder import parts_of
from compiler.frontends.tables import joined
from compiler.workload import Kind, Work
from tests.compiler.frontends.pytorch.replay import check_recording


def attend(**options):
    return lambda *tensors: F.scaled_dot_product_attention(*tensors, **options)


def twice(layer):
    return nn.Sequential(layer, layer)


class SelfAttention(nn.MultiheadAttention):
    def forward(self, x):
        return super().forward(x, x, x)


# The model, the shapes of its inputs, and its MACs worked out by hand.
MATRIX_CASES = {
    "transposed": (lambda: nn.ConvTranspose2d(8, 4, 4, stride=2), [(1, 8, 10, 10)], 51_200),
    "shared layer": (lambda: twice(nn.Linear(32, 32)), [(1, 32)], 2_048),
    "multi-head": (lambda: SelfAttention(64, 4, batch_first=True), [(1, 20, 64)], 378_880),
    "uneven stride": (lambda: nn.Conv2d(16, 32, 3, stride=(2, 1)), [(1, 16, 21, 40)], 1_751_040),
    "depthwise": (lambda: nn.Conv2d(24, 24, 3, padding=1, groups=24), [(1, 24, 14, 14)], 42_336),
    "1-D dilated": (lambda: nn.Conv1d(4, 4, 3, dilation=4), [(1, 4, 50)], 42 * 4 * 4 * 3),
    "3-D": (lambda: nn.Conv3d(2, 3, (1, 2, 3)), [(1, 2, 4, 4, 4)], 4 * 3 * 2 * 3 * 2 * 6),
    "unbatched": (lambda: nn.Conv2d(2, 3, 3, padding="same", padding_mode="reflect"), [(2, 5, 5)], 25 * 3 * 18),
    "broadcast batch": (lambda: torch.matmul, [(2, 1, 3, 4), (5, 4, 6)], 2 * 5 * 3 * 4 * 6),
    "matrix by vector": (lambda: torch.matmul, [(3, 4), (4,)], 12),
    "dot": (lambda: torch.dot, [(7,), (7,)], 7),
    "einsum": (lambda: lambda a, b: torch.einsum("bij,bkj->bik", a, b), [(2, 3, 4), (2, 5, 4)], 120),
    "scaled": (lambda: lambda c, a, b: c.baddbmm(a, b, beta=2, alpha=3), [(5,), (2, 3, 4), (2, 4, 5)], 120),
    "summed": (lambda: torch.addbmm, [(3, 5), (2, 3, 4), (2, 4, 5)], 120),
    "causal": (lambda: attend(is_causal=True), [(2, 3, 5, 8)] * 3, 2 * 2 * 3 * 5 * 5 * 8),
    "masked": (lambda: attend(scale=0.5), [(3, 5, 8), (3, 7, 8), (3, 7, 4), (5, 7)], 3 * 5 * 7 * (8 + 4)),
    "grouped-query": (lambda: attend(enable_gqa=True), [(1, 4, 1, 8), *[(1, 2, 9, 8)] * 2], 2 * 4 * 9 * 8),
    "5-D attention": (lambda: attend(), [(2, 3, 2, 5, 4)] * 3 + [(3, 1, 5, 5)], 2 * 12 * 25 * 4),
    "lstm": (lambda: nn.LSTM(4, 6, bidirectional=True), [(5, 3, 4)], 2 * 15 * 4 * 6 * (4 + 6)),
    "gru": (lambda: nn.GRU(4, 6, 2), [(5, 3, 4)], 15 * 3 * 6 * ((4 + 6) + (6 + 6))),
    "encoder": (
        lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
        [(1, 5, 8)],
        5 * (4 * 8 * 8 + 2 * 8 * 16) + 2 * 5 * 5 * 8,
    ),
    "deformable": (lambda: torchvision.ops.DeformConv2d(4, 6, 3, groups=2), [(1, 4, 5, 5), (1, 18, 3, 3)], 9 * 6 * 18),
}


@pytest.mark.parametrize("name", MATRIX_CASES)
def test_matrix_ops_give_their_macs_on_every_device(name):
    import dse.npu

    make, shapes, macs = MATRIX_CASES[name]
    for device in ("cpu", "meta", "npu"):
        model, inputs = make(), [torch.rand(shape).to(device) for shape in shapes]
        if isinstance(model, nn.Module):
            model.eval().to(device)
        for mode in (torch.enable_grad, torch.no_grad, torch.inference_mode):
            with mode():
                workload = dse.capture(model, *inputs)
            assert (workload.macs, workload.host_ops) == (macs, []), (device, mode)
        if device == "cpu":
            check_recording(record(model, *inputs))


def test_a_scripted_transformers_fused_kernel_is_not_free():
    make, (shape,), macs = MATRIX_CASES["encoder"]
    model, x, padding = torch.jit.script(make().eval()), torch.rand(shape), torch.tensor([[0, 0, 0, 1, 1]]).bool()
    with torch.no_grad():
        expected = model(x, None, padding)
        recording = record(model, x, None, padding)
    assert (recording.workload.macs, recording.workload.host_ops) == (macs, [])
    torch.testing.assert_close(*recording.expected.values(), expected.flatten())


BOXES = torch.tensor([[0.0, 0, 4, 4], [1, 1, 4, 5], [3, 3, 7, 7]])
PICKS = torch.tensor([3, 0, 3])
# Functions of a 2x4x8x8 tensor, with the kinds of their ops.
VECTOR_CASES = {
    "clamp and ceil": (lambda x: x.clamp(0.2, 0.7).ceil(), "elementwise elementwise"),
    "broadcast": (lambda x: torch.where(x > x[0, :, :1], x, 0.5), "elementwise elementwise"),
    "masked fill": (lambda x: x.masked_fill(x > 0.5, x[0, 0, 0, 0]), "elementwise elementwise"),
    "convert": (lambda x: (x * 9).long(), "elementwise elementwise"),
    "glu": (lambda x: F.glu(x, 1), "elementwise"),
    "prelu": (nn.PReLU(4), "elementwise"),
    "batch norm": (nn.BatchNorm2d(4).eval(), "elementwise"),
    "layer norm": (nn.LayerNorm([8, 8], bias=False), "rowwise"),
    "group norm": (nn.GroupNorm(2, 4), "rowwise"),
    "rms norm": (nn.RMSNorm(8), "rowwise"),
    "instance norm": (nn.InstanceNorm2d(4), "vector"),
    "softmax": (lambda x: x.softmax(1), "rowwise"),
    "cumsum": (lambda x: x.cumsum(-2), "rowwise"),
    "max pool": (nn.MaxPool2d(3, 2, 1, ceil_mode=True), "pool"),
    "1-D pool": (lambda x: F.max_pool1d(x[0], 2), "pool"),
    "3-D pool": (nn.AvgPool3d(2), "pool"),
    "even adaptive pool": (nn.AdaptiveAvgPool2d(2), "pool"),
    "uneven adaptive pool": (nn.AdaptiveMaxPool2d(3), "vector"),
    "bilinear": (lambda x: F.interpolate(x, (5, 11), mode="bilinear", antialias=True), "vector"),
    "nearest": (nn.Upsample(scale_factor=2), "move"),
    "grid sample": (lambda x: F.grid_sample(x, x[..., :2], align_corners=False), "vector"),
    "reductions": (lambda x: (x.var(1), x.argmax(), x.max(2)[0]), "vector vector vector"),
    "sort and top-k": (lambda x: (x.sort()[1], x.topk(3, 1)[0]), "vector vector"),
    "fft": (lambda x: torch.fft.rfft(x), "vector"),
    "pad and shuffle": (lambda x: F.pixel_shuffle(F.pad(x, (1, 1)), 2), "move move"),
    "join": (lambda x: torch.stack([torch.cat([x, x[:0], x])] * 2, 2), "concat concat"),
    "gather": (lambda x: (x[:, PICKS], x.index_select(2, PICKS)), "move move"),
    "scatter": (lambda x: (x + 1).index_add_(1, PICKS, x[:, :3]), "elementwise vector"),
    "nms": (lambda x: torchvision.ops.nms(BOXES, x[0, 0, 0, :3], 0.3), "vector"),
    "roi align": (lambda x: torchvision.ops.roi_align(x, [BOXES, BOXES], 2), "vector"),
    "roi pool": (lambda x: torchvision.ops.roi_pool(x, [BOXES, BOXES], 2), "vector"),
    "nothing found": (lambda x: (x > 2).nonzero().sum(0), "elementwise vector"),
}


@pytest.mark.parametrize("name", VECTOR_CASES)
def test_other_ops_have_their_kind_and_replay(name):
    function, kinds = VECTOR_CASES[name]
    recording = record(function, torch.rand(2, 4, 8, 8))
    ops = recording.workload.ops
    assert " ".join(op.kind for op in ops) == kinds
    assert all(any(op.work) for op in ops if op.kind not in (Kind.MOVE, Kind.CONCAT))
    check_recording(recording)


def test_all_of_core_aten_and_torchvision_is_in_the_table():
    operators = [private.operator_named(name) for name in private.operator_names()]
    wanted = [op for op in operators if torch.Tag.core in op.tags or op.namespace == "torchvision"]
    missing = {
        rules.name_of(op)
        for op in wanted
        if not (rules.rule_for(op) or rules.is_view(op) or rules.only_allocates(op) or parts_of(op))
    }
    assert len(wanted) > 180
    # One hands a number to Python; the others are a version query and forms for quantized tensors.
    assert missing == {"local_scalar_dense", "cuda_version", "qnms", "qroi_align"}


def test_every_rule_names_an_operator_that_can_reach_it():
    operators = map(private.operator_named, private.operator_names())
    reached = {rules.name_of(op) for op in operators if not (parts_of(op) or rules.is_view(op))}
    # Another library's ops exist only once it is imported.
    assert {name for name in rules.RULES if "::" not in name} - reached == set()


def test_a_name_stands_in_a_table_once():
    assert joined({"Add": 1}, {"Mul": 2}) == {"Add": 1, "Mul": 2}
    with pytest.raises(ValueError, match="'Add' is in the op table twice"):
        joined({"Add": 1}, {"Mul": 2}, {"Add": 3})


def test_work_is_counted_by_the_formula():
    x = torch.rand(1, 2, 6, 6)
    assert dse.capture(nn.MaxPool2d(3), x).ops[0].work == Work(2 * 4 * 9)
    assert dse.capture(torch.exp, x).ops[0].work == Work(0, 72)
    assert dse.capture(lambda x: x.sum(1), x).ops[0].work == Work(72)
    assert dse.capture(nn.Upsample(12, mode="bilinear"), x).ops[0].work == Work(2 * 144 * 4)
    # Eight keys: a bitonic network has 6 stages of 4 comparisons, each with two selects.
    assert dse.capture(torch.sort, torch.rand(8)).ops[0].work == Work(6 * 4 * 3)


def test_indexed_ops_touch_only_the_rows_they_use():
    with torch.device("meta"):
        table, tokens = nn.Embedding(50_000, 64), torch.zeros(3, dtype=torch.int64)
        cache, new = torch.empty(2, 100, 16), torch.empty(2, 3, 16)
    assert dse.capture(table, tokens).ops[0].attrs["touched"] == [[3 * 64, 64], None, None]
    (update,) = dse.capture(lambda cache, at, new: cache.index_copy_(1, at, new), cache, tokens, new).ops
    assert update.attrs["touched"] == [[0, 16], None, None, [2 * 3 * 16, 16]]


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_experts_read_only_the_weights_of_those_with_tokens(device):
    tokens, experts = torch.rand(2, 8).to(device), torch.rand(4, 8, 16).to(device)
    ends = torch.tensor([0, 1, 1, 2], dtype=torch.int32).to(device)
    workload = dse.capture(lambda x, ends: F.grouped_mm(x, experts, offs=ends), tokens, ends)
    assert workload.macs == 2 * 8 * 16
    assert sum(op.inputs[1].elements for op in workload.ops if op.kind is Kind.MATMUL) == 2 * 8 * 16


TRAINED = {
    "strided": lambda: nn.Conv2d(4, 6, 3, stride=2, padding=1),
    "transposed": lambda: nn.ConvTranspose2d(4, 2, 3, stride=2, output_padding=1, bias=False),
    "norms": lambda: nn.Sequential(nn.BatchNorm2d(4), nn.GroupNorm(2, 4), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 3)),
    "pools": lambda: nn.Sequential(nn.Conv2d(4, 4, 1), nn.MaxPool2d(2), nn.Dropout(), nn.AvgPool2d(2), nn.SiLU()),
}


@pytest.mark.parametrize("name", TRAINED)
def test_backward_has_pytorchs_macs_and_replays(name):
    model, x = TRAINED[name](), torch.rand(2, 4, 8, 8, requires_grad=True)

    def step(x):
        return torch.autograd.grad(model(x).square().mean(), [x, *model.parameters()])

    with FlopCounterMode(display=False) as counter:
        model(x).sum().backward()
    recording = record(step, x)
    assert (recording.workload.macs, recording.workload.host_ops) == (counter.get_total_flops() // 2, [])
    check_recording(recording)
