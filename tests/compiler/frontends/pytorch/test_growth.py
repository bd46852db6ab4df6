"""Capturing and fusing take work in proportion to a model's length. It is counted in lines of Python, not in time."""

import sys
from functools import partial

import pytest
import torch
from torch import nn

import dse
from benchmarks.capture_speed import SHAPES
from compiler.fusion.attention import fuse_attention
from compiler.fusion.concatenation import place_concatenations
from compiler.fusion.graph import Graph
from compiler.fusion.repeats import read_through_copies


def example_input(ops):
    def run():
        x = torch.ones(2, 4)
        for _ in range(ops):
            x = x + 1
        return nn.Linear(4, 4)(x)

    return partial(dse.capture, run)


def growing_cache(ops):
    def run(x):
        cache = x
        for _ in range(ops // 2):
            cache = torch.cat([cache, x := x.tanh()])
        return cache

    return partial(dse.capture, run, torch.rand(1, 32))


def cache_in_place(ops):
    def run(x, cache):
        for step in range(ops // 5):
            cache[:, step : step + 1] = x
            keys = cache[:, step : step + 1]
            x = (x @ keys.mT).softmax(-1) @ keys.repeat(1, 1, 2)[..., :4]
        return x

    return partial(dse.capture, run, torch.rand(2, 1, 4), torch.rand(2, ops // 5, 4))


def overwritten_state(ops):
    def run(x, state):
        for _ in range(ops // 2):
            state[:, 1:] = state[:, :-1].clone()
        return x + state

    return partial(dse.capture, run, torch.rand(1, 4, 4), torch.rand(1, 4, 4))


CASES = {name: SHAPES[name] for name in ("blocks", "recurrent", "slices", "decoding", "constants")}
CASES |= {case.__name__: case for case in (example_input, growing_cache, cache_in_place, overwritten_state)}


def lines_run(capture):
    lines, tracer = 0, sys.gettrace()

    def count(frame, event, argument):
        nonlocal lines
        lines += event == "line"
        return count

    sys.settrace(lambda frame, *_: count if frame.f_globals.get("__name__", "").startswith("compiler.") else None)
    try:
        graph = place_concatenations(fuse_attention(read_through_copies(Graph.of(capture()))), in_place=True)
        for buffer in range(len(graph.buffers)):
            graph.root(buffer)
    finally:
        sys.settrace(tracer)
    return lines


@pytest.mark.parametrize("name", CASES)
def test_each_further_op_takes_the_same_work(name):
    CASES[name](360)()  # Fills the caches.
    short, middle, long = (lines_run(CASES[name](ops)) for ops in (120, 240, 360))
    assert long - middle < 1.005 * (middle - short)
