"""A kernel as the mapper sees it: a loop nest of six axes, and what each kind of operand costs to move.

                  GROUP          BATCH, HEIGHT, WIDTH    CHANNEL             REDUCTION
convolution       groups         output positions        filters of a group  input channels of a group
matrix product    batch          rows of a (WIDTH)       columns of b        the summed axis
pooling           channels       output positions        1                   1
attention         KV heads       queries (WIDTH)         size of a value     keys
stream            1              elements (WIDTH)        1                   1
"""

import numpy as np

from simulator.support.jit import inlined
from simulator.support.records import Record, record_type
from simulator.units.dram import contiguous_cycles, dram_cycles, least_byte_cycles

KINDS = ("matrix", "stream", "attention", "host")
MATRIX, STREAM, ATTENTION, HOST_TRIP = range(len(KINDS))  # Pooling is a MATRIX kernel without weights.

AXES = ("group", "batch", "height", "width", "channel", "depth")  # As a report prints them.
GROUP, BATCH, HEIGHT, WIDTH, CHANNEL, REDUCTION = range(len(AXES))
AXIS_COUNT = len(AXES)

# A kernel's operand slots. Each has its own tile buffers in SRAM. DRAM serves the first five:
#                        matrix              attention                       stream
#   INPUT                input, or a         queries                         inputs as large as the output
#   WEIGHT               filters, or b       keys and values                 broadcast inputs
#   PER_CHANNEL          bias, batch norm    masks that all queries share
#   ELEMENTWISE_INPUT    residuals           other masks
#   OUTPUT               results that leave the kernel
# ACCUMULATOR holds 32-bit sums, and SPILLED_SUMS those that come back from DRAM or from another core. The last
# three are attention's.
SLOT_NAMES = (  # As a timeline prints them.
    *("input", "weight", "per_channel", "side", "output"),
    *("partial", "sums", "scores", "probabilities", "statistics"),
)
SLOT_COUNT, DRAM_SLOT_COUNT = len(SLOT_NAMES), 5
INPUT, WEIGHT, PER_CHANNEL, ELEMENTWISE_INPUT, OUTPUT = range(DRAM_SLOT_COUNT)
SPILLED_SUMS, ACCUMULATOR, SCORES, PROBABILITIES, STATISTICS = range(DRAM_SLOT_COUNT, SLOT_COUNT)

# How an operand lies in DRAM. Constants are PACKED tile by tile at compile time. The last three are for images,
# in the order of the key `image_layout`. BY_PIXEL is channels-last to a DMA whose runs end with each pixel.
PACKED, ROW_MAJOR, COLUMN_MAJOR, CHANNELS_LAST, CHANNELS_FIRST, BY_PIXEL = range(6)

KERNEL = record_type(
    [
        ("kind", "i8"),
        ("size", "i8", AXIS_COUNT),
        # The sliding window, for height and width.
        ("input_size", "i8", 2),
        ("window", "i8", 2),
        ("stride", "i8", 2),
        ("dilation", "i8", 2),
        ("padding", "i8", 2),
        ("row_elements", "i8"),  # Stream: elements that belong together, as in a softmax. Attention: size of a key.
        ("input_bits", "i8"),  # Attention's probabilities are as wide as its queries.
        # For the INPUT and the WEIGHT. A value that is wider than a cell is fed to the array in parts, a pass each.
        ("passes", "i8", 2),
        ("fed_bytes", "f8", 2),  # Of a part, as SRAM holds it.
        ("conversion_ops", "f8", 2),  # Of a lane, to turn a part into the cells' format.
        ("sparsity", "i8", 2),  # N and M of the WEIGHT. Sizes along the reduction count its zeros too.
        # Attention's band, if it `skips`; see `band.py`.
        ("rows_per_token", "i8"),
        ("past", "i8"),
        ("span", "i8"),
        ("visible_scores", "f8"),  # Of one group. These two are set for every attention.
        ("visible_keys", "f8"),
        # Vector operations for each output element; in attention, for each score.
        ("simple_ops", "f8"),
        ("special_ops", "f8"),
        ("lane_bytes", "f8"),  # What those read from SRAM and write to it, other than sums.
        # For each slot that DRAM serves. An element of a slot is one element of each of its operands; in attention
        # it is a whole query, key and value, or result; for a stream's WEIGHT it is everything.
        ("dram_bytes_each", "f8", DRAM_SLOT_COUNT),  # Of an element; operands that are resident in SRAM add nothing.
        ("resident_bytes_each", "f8", DRAM_SLOT_COUNT),  # What those would have added.
        ("element_bytes", "f8", DRAM_SLOT_COUNT),  # Of one operand.
        ("longest_run_bytes", "f8", DRAM_SLOT_COUNT),
        ("layout", "i8", DRAM_SLOT_COUNT),
        ("expanded_bytes", "f8"),  # Stream: for each element, if broadcast inputs are read as often as they are used.
        # A HOST_TRIP with peers goes to other chips and not to the host. These are as `collective_cycles` takes them.
        ("collective", "i8"),
        ("peers", "i8"),
        ("spacing", "i8"),
        ("exchanged_bytes", "f8"),
        ("skips", "?"),
        ("may_use_array", "?"),
        ("may_use_vector", "?"),
        ("packs", "?"),  # Filter taps, and small groups, share the array's rows.
        ("reads_halos", "?"),
        ("reads_gaps", "?"),  # The pixels between its windows are loaded too.
        ("adds_to_sums", "?"),  # Its one ELEMENTWISE_INPUT is only added, and before any other op.
    ],
    align=True,
)


@inlined
def has_epilogue(kernel: Record) -> bool:
    return kernel.simple_ops + kernel.special_ops > 0


@inlined
def positions_of(size: np.ndarray) -> int:
    """The output positions of a kernel or a tile, from its size along each axis."""
    return size[BATCH] * size[HEIGHT] * size[WIDTH]


@inlined
def outputs_of(kernel: Record) -> float:
    return float(kernel.size[GROUP] * positions_of(kernel.size)) * kernel.size[CHANNEL]


@inlined
def taps_of(kernel: Record) -> int:
    """The points of the sliding window."""
    return kernel.window[0] * kernel.window[1]


@inlined
def kept_terms(kernel: Record, terms: int) -> int:
    """Of so many terms of a sum, those whose weights are not pruned."""
    return terms if kernel.sparsity[1] == 1 else terms // kernel.sparsity[1] * kernel.sparsity[0]


@inlined
def density_of(kernel: Record) -> float:
    return kernel.sparsity[0] / kernel.sparsity[1]


@inlined
def is_invariant(kernel: Record, axis: int, slot: int) -> bool:
    """Whether the tile of an INPUT, WEIGHT or PER_CHANNEL slot is the same in every iteration along the axis."""
    if slot == INPUT:
        return axis == (REDUCTION if kernel.kind == ATTENTION else CHANNEL)
    return BATCH <= axis <= WIDTH


@inlined
def input_extent(kernel: Record, axis: int, start: int, size: int) -> int:
    """Input rows or columns that `size` outputs from `start` on read.

    Only the first and the last tile leave out the padding, so that all between them are alike. A `start` of -1
    stands for one of those.
    """
    side = axis - HEIGHT
    expanded = size * kernel.window[side]
    if not kernel.reads_halos:
        return expanded
    low = max(start, 0) * kernel.stride[side] - kernel.padding[side]
    high = low + (size - 1) * kernel.stride[side] + (kernel.window[side] - 1) * kernel.dilation[side] + 1
    if start == 0:
        low = 0
    if start >= 0 and start + size == kernel.size[axis]:
        high = min(high, kernel.input_size[side])
    spanned = max(0, min(high - low, kernel.input_size[side]))
    return spanned if kernel.reads_gaps else min(spanned, expanded)


@inlined
def typical_extent(kernel: Record, axis: int, tile: int) -> int:
    """The input rows or columns of a tile. No tile along the axis reads more."""
    return input_extent(kernel, axis, 0 if tile == kernel.size[axis] else -1, tile)


@inlined
def input_tile(kernel: Record, groups: int, batch: int, height: int, width: int, reduction: int) -> tuple[int, int]:
    """Elements, and elements in a contiguous run. `height` and `width` are the input's."""
    whole = kernel.input_size[0], kernel.input_size[1], kernel.size[REDUCTION]
    run = _image_run(kernel, INPUT, groups, batch, (height, width, reduction), whole)
    return groups * batch * height * width * reduction, run


@inlined
def weight_tile(kernel: Record, groups: int, channels: int, reduction: int) -> tuple[int, int]:
    run = _run(
        kernel,
        WEIGHT,
        groups,
        reduction,
        reduction == kernel.size[REDUCTION],
        channels,
        channels == kernel.size[CHANNEL],
    )
    return groups * channels * reduction * taps_of(kernel), run


@inlined
def output_tile(
    kernel: Record, slot: int, groups: int, batch: int, height: int, width: int, channels: int
) -> tuple[int, int]:
    whole = kernel.size[HEIGHT], kernel.size[WIDTH], kernel.size[CHANNEL]
    run = _image_run(kernel, slot, groups, batch, (height, width, channels), whole)
    return groups * batch * height * width * channels, run


@inlined
def tile_bytes(kernel: Record, slot: int, elements: int) -> int:
    return int(np.ceil(elements * kernel.dram_bytes_each[slot]))


@inlined
def transfer_cycles(
    machine: Record, kernel: Record, slot: int, size_bytes: int, run_elements: int, cores: float
) -> float:
    run_bytes = min(run_elements * kernel.element_bytes[slot], kernel.longest_run_bytes[slot], float(size_bytes))
    return dram_cycles(machine, float(size_bytes), run_bytes, cores) * _slowdown(machine, slot)


@inlined
def least_transfer_cycles(machine: Record, kernel: Record, slot: int, run_elements: int) -> float:
    """Of one byte of a slot, in runs of at most that many elements."""
    run_bytes = min(run_elements * kernel.element_bytes[slot], kernel.longest_run_bytes[slot])
    return least_byte_cycles(machine, run_bytes) * _slowdown(machine, slot) if run_bytes > 0 else 0.0


@inlined
def _slowdown(machine: Record, slot: int) -> float:
    read_slowdown = machine.weight_slowdown if WEIGHT <= slot <= PER_CHANNEL else machine.input_slowdown
    return machine.output_slowdown if slot == OUTPUT else read_slowdown


@inlined
def spill_cycles(machine: Record, size_bytes: int, cores: float) -> float:
    """Of unfinished sums, on their way to DRAM or back."""
    return contiguous_cycles(machine, size_bytes, cores) * machine.output_slowdown


UNBROKEN = 1 << 40  # A run that is as long as its tile.


@inlined
def _image_run(
    kernel: Record, slot: int, groups: int, batch: int, tile: tuple[int, int, int], whole: tuple[int, int, int]
) -> int:
    """`tile` and `whole` are a height, a width and the channels of a group."""
    (height, width, channels), (full_height, full_width, all_channels) = tile, whole
    if kernel.layout[slot] != CHANNELS_FIRST:
        rows = _whole_rows(batch, height, full_height, width, full_width)
        return _run(kernel, slot, groups, rows, width == full_width, channels, channels == all_channels)
    planes = channels if channels < all_channels else channels * groups * (batch if groups == kernel.size[GROUP] else 1)
    return _whole_rows(planes, height, full_height, width, full_width)


@inlined
def _whole_rows(batch: int, height: int, full_height: int, width: int, full_width: int) -> int:
    """Positions of a tile that follow one another in memory."""
    if width < full_width:
        return width
    return width * height * (batch if height >= full_height else 1)


@inlined
def _run(kernel: Record, slot: int, groups: int, rows: int, all_rows: bool, columns: int, all_columns: bool) -> int:
    layout = kernel.layout[slot]
    if layout == PACKED:
        return UNBROKEN
    if layout == COLUMN_MAJOR:
        rows, all_rows, columns, all_columns = columns, all_columns, rows, all_rows
    if not all_columns:
        return columns
    if layout == BY_PIXEL:
        return columns * groups
    if layout == CHANNELS_LAST:
        return columns * groups * (rows if groups == kernel.size[GROUP] else 1)
    return columns * rows * (groups if all_rows else 1)


def least_bytes(kernels: np.ndarray) -> np.ndarray:
    """What each kernel moves if every operand that is not resident crosses the bus once."""
    return (least_elements(kernels) * kernels["dram_bytes_each"]).sum(axis=1)


def least_elements(kernels: np.ndarray) -> np.ndarray:
    """[kernel, slot that DRAM serves]: the elements that it reads or writes, each counted once."""
    groups, batch, height, width, channels, reduction = kernels["size"].astype(float).T
    window, positions, image = kernels["window"], batch * height * width, _least_pixels(kernels)
    outputs = positions * channels
    # The elements of one group, for each operand slot in turn.
    matrix = [batch * image * reduction, channels * reduction * window.prod(axis=1), channels, outputs, outputs]
    attention = [positions, kernels["visible_keys"], kernels["visible_keys"], kernels["visible_scores"], positions]
    stream = [positions, *np.zeros((3, len(kernels))), positions]
    elements = np.select([kernels["kind"] == MATRIX, kernels["kind"] == ATTENTION], [matrix, attention], stream)
    return (groups * elements).T


def _least_pixels(kernels: np.ndarray) -> np.ndarray:
    """The points of one input image that the windows touch."""
    window, stride, padding, inputs = (kernels[name] for name in ("window", "stride", "padding", "input_size"))
    outputs = kernels["size"][:, HEIGHT : WIDTH + 1]
    covered = outputs * np.minimum(window, stride) + np.maximum(window - stride, 0)
    # A pooling that rounds its output's size up may reach further past the end than its padding does.
    past_the_end = (outputs - 1) * stride + (window - 1) * kernels["dilation"] + 1 - padding - inputs
    return np.clip(covered - padding - np.maximum(padding, past_the_end), 0, inputs).prod(axis=1, dtype=float)
