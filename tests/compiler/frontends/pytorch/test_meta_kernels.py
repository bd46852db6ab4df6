"""A remembered result of a meta kernel is the one that the kernel gives."""

import pytest
import torch
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

import dse
from compiler.frontends.pytorch import meta_kernels, private


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def described(tensors):
    return [(t.shape, t.stride(), t.storage_offset(), t.dtype, t.untyped_storage().nbytes()) for t in tensors]


def near_misses(x, integers, image):
    """Calls that differ in one thing only."""
    return [
        *(integers + number for number in (1, 1.0, True)),
        *(rows.relu() for rows in (x, x.T, x[1:], x[:-1], x[:0], x.half())),
        *(x.sum(axis, keepdim=keeps) for axis in (0, 1) for keeps in (False, True)),
        *(rows.slice_scatter(x[:1], 0, 0, 1) for rows in (x[:2].clone(), x[:2], x[2:])),
        *(each * 2 for each in (image, image.contiguous(memory_format=torch.channels_last))),
        *x.max(1),
        *x.split_with_sizes([1, 3]),
        x.clone().relu_(),
        functional.layer_norm(x, (4,)),
    ]


def test_results_are_as_without_a_capture():
    inputs = meta(4, 4), meta(4, dtype=torch.int32), meta(1, 3, 4, 4)
    seen = []
    workloads = [dse.capture(lambda *given: seen.append(near_misses(*given)), *inputs) for _ in range(2)]
    assert described(seen[0]) == described(seen[1]) == described(near_misses(*inputs))
    assert workloads[0] == workloads[1]


def test_a_kernel_runs_once_for_like_calls(monkeypatch):
    calls, call = [], private.call
    monkeypatch.setattr(meta_kernels, "_layouts_by_call", {})
    monkeypatch.setattr(private, "call", lambda op, *rest: calls.append(op) or call(op, *rest))
    workload = dse.capture(lambda x: x.tanh().relu_().tanh().relu_(), meta(2, 3))
    assert (len(workload.ops), len(calls)) == (4, 2)


def test_the_default_dtype_is_minded():
    def halves(x):
        assert (x / 2).dtype is torch.get_default_dtype()

    dse.capture(halves, meta(4, dtype=torch.int64))
    torch.set_default_dtype(torch.float64)
    try:
        dse.capture(halves, meta(4, dtype=torch.int64))
    finally:
        torch.set_default_dtype(torch.float32)


def test_an_observer_further_out_sees_every_op():
    with FlopCounterMode(display=False) as counter:
        workload = dse.capture(lambda x: x @ x @ x, meta(4, 4))
    assert counter.get_total_flops() == 2 * workload.macs == 256


def test_a_wrong_call_fails_every_time():
    for _ in range(2):
        with pytest.raises(RuntimeError):
            dse.capture(lambda x: x @ x, meta(2, 3))
