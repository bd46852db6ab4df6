"""CPU time to capture long models of many shapes. Each is made of tiny tensors, so the time is that of recording.

python -m benchmarks.capture_speed [--ops 50000] [--simulate] [SHAPE ...]
"""

import argparse
import gc
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

import dse
from compiler.workload import Workload

WIDTH, TOKENS = 16, 8
Capture = Callable[[], Workload]


class Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.linear = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.linear(self.norm(x)).relu()


def _rows() -> Tensor:
    return torch.rand(TOKENS, WIDTH)


def _blocks(count: int) -> nn.Module:
    return nn.Sequential(*(Residual() for _ in range(count)))


def blocks(ops: int) -> Capture:
    return partial(dse.capture, _blocks(ops // 4), _rows())


def blocks_on_meta(ops: int) -> Capture:
    with torch.device("meta"):
        return blocks(ops)


def blocks_in_session(ops: int) -> Capture:
    import dse.npu

    model, x = _blocks(ops // 4).to("npu"), _rows().to("npu")

    def capture() -> Workload:
        with dse.session() as run:
            model(x)
        return run.workload

    return capture


def convolutions(ops: int) -> Capture:
    layers = ((nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True)) for _ in range(ops // 3))
    model = nn.Sequential(*(layer for three in layers for layer in three)).eval()
    return partial(dse.capture, torch.no_grad()(model), torch.rand(1, 4, 8, 8))


def convolutions_on_meta(ops: int) -> Capture:
    with torch.device("meta"):
        return convolutions(ops)


def nested(ops: int) -> Capture:
    model = nn.Sequential()
    for _ in range(100):
        model = nn.Sequential(model, _blocks(ops // 400))
    return partial(dse.capture, model, _rows())


def training(ops: int) -> Capture:
    model = _blocks(ops // 19)
    optimizer = torch.optim.SGD(model.parameters(), foreach=True)

    def step(x: Tensor) -> None:
        model(x).sum().backward()
        optimizer.step()

    return partial(dse.capture, step, _rows())


def recurrent(ops: int) -> Capture:
    cell = nn.RNNCell(WIDTH, WIDTH)

    def unrolled(tokens: Tensor) -> Tensor:
        state, states = None, []
        for token in tokens:
            state = cell(token, state)
            states.append(state.clone())
        return torch.stack(states)

    return partial(dse.capture, unrolled, torch.rand(ops // 4, 1, WIDTH))


def slices(ops: int) -> Capture:
    """Updates one large tensor in place."""

    def sweep(x: Tensor) -> Tensor:
        x = x * 2
        for row in range(1, len(x)):
            x[row] += x[row - 1].clone().tanh()
        return x

    return partial(dse.capture, sweep, torch.rand(ops // 3, WIDTH))


def masked_attention(ops: int) -> Capture:
    """Written out, with a mask that each layer makes anew."""
    linear = nn.Linear(WIDTH, WIDTH)

    def layers(x: Tensor) -> Tensor:
        for _ in range(ops // 6):
            hidden = torch.ones(TOKENS, TOKENS, dtype=torch.bool).triu(1)
            x = ((linear(x) @ x.mT) / 4).masked_fill(hidden, -torch.inf).softmax(-1) @ x
        return x

    return partial(dse.capture, layers, torch.rand(2, TOKENS, WIDTH))


def decoding(ops: int) -> Capture:
    """Python picks each token, and a cache is filled in place."""
    steps = ops // 6
    table, head = nn.Embedding(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    @torch.no_grad()
    def generate(token: Tensor, cache: Tensor) -> None:
        for step in range(steps):
            x = table(token).view(1, 1, 1, WIDTH)
            cache[:, :, step : step + 1] = x
            window = cache[:, :, max(step - TOKENS, 0) : step + 1]
            scores = head(functional.scaled_dot_product_attention(x, window, window)) * torch.tensor([0.5])
            token = torch.tensor([int(scores.argmax())])

    return partial(dse.capture, generate, torch.tensor([0]), torch.zeros(1, 1, steps, WIDTH))


def constants(ops: int) -> Capture:
    """Each step's weight follows from the last one's, so half of the ops fold away."""
    first = _rows().T @ _rows()

    def decay(x: Tensor) -> Tensor:
        weight = first
        for _ in range(ops // 2):
            weight = weight * 0.99
            x = x @ weight
        return x

    return partial(dse.capture, decay, _rows())


SHAPES: dict[str, Callable[[int], Capture]] = {
    shape.__name__: shape
    for shape in (
        *(blocks, blocks_on_meta, blocks_in_session, convolutions, convolutions_on_meta, nested, training),
        *(recurrent, slices, masked_attention, decoding, constants),
    )
}


def measure(shape: str, ops: int, simulates: bool) -> str:
    short = SHAPES[shape](400)()  # Loads the code.
    if simulates:
        dse.simulate(short, "edge")
    capture = SHAPES[shape](ops)
    gc.collect()
    start = time.process_time()
    workload = capture()
    captured = time.process_time()
    line = f"{shape}: {len(workload.ops):,} ops in the workload, capture {captured - start:.1f} s"
    if simulates:
        dse.simulate(workload, "edge")
        line += f", first point {time.process_time() - captured:.1f} s"
    return line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=", ".join(SHAPES))
    parser.add_argument("--ops", type=int, default=50_000, help="about how many ops run, not counting views")
    parser.add_argument("--simulate", action="store_true", help="also time the first point")
    given = parser.parse_args()
    if unknown := set(given.shapes) - SHAPES.keys():
        parser.error(f"no such shape: {', '.join(sorted(unknown))}")
    for shape in given.shapes or SHAPES:
        print(measure(shape, given.ops, given.simulate), flush=True)


if __name__ == "__main__":
    main()
