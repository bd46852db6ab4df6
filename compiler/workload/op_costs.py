"""Vector operations of the functions that every front end meets, counted from their formulas."""

from compiler.workload.ops import Work

SIMPLE = Work(simple=1)
SPECIAL = Work(special=1)

PER_ELEMENT = {
    "batch_norm": SIMPLE,  # In eval(): one multiply-add by constants.
    "relu": SIMPLE,
    "clamp": SIMPLE,  # Saturation is one instruction.
    "leaky_relu": Work(2),
    "hardsigmoid": Work(2),
    "hardswish": Work(3),
    "sigmoid": Work(1, 1),
    "silu": Work(2, 1),
    "gelu": Work(4, 1),  # Scale, erf, add, two multiplies.
    "elu": Work(2, 1),  # Exponential, multiply-add, select.
    "softplus": Work(3, 2),
    "mish": Work(2, 3),
    "remainder": Work(2, 1),
    "pow": Work(2, 2),  # By way of a logarithm and an exponential.
    "draw": Work(8),  # A counter-based generator, for one number.
    "shaped_draw": Work(10, 2),  # And its change to another distribution.
    "dropout": Work(10),  # Draw, compare, scale.
    "softmax": Work(4, 1),  # Maximum, subtract, exponential, sum, scale.
    "layer_norm": Work(7),  # Sum, subtract, square, sum, scale, weight, bias.
    "rms_norm": Work(4),  # Square, sum, scale, weight.
}
EASY_POWERS = {1: SIMPLE, 2: SIMPLE, 3: Work(2), 4: Work(2), 0.5: SPECIAL, -0.5: SPECIAL, -1: SPECIAL}

BILINEAR_TAPS = 4
BILINEAR_SAMPLE = 2 * BILINEAR_TAPS  # A weight and a multiply-add for each tap.
ADAPTIVE_SAMPLES_PER_SIDE = 2  # A region's size is data; feature pyramids keep it near two samples for each bin.
_COMPARE_AND_SWAP = 3  # Compare, select the value, select its index.
_OVERLAP = 12  # Four bounds, two clamped sides, their product, the union, and a comparison with the threshold.


def work_of(per_element: Work, elements: int) -> Work:
    return Work(per_element.simple * elements, per_element.special * elements)


def antialiased_taps(taps: int, before: int, after: int) -> int:
    """Along one axis. The filter widens by the factor that the image shrinks."""
    return max(taps, -(-taps * before // after))


def halvings(count: int) -> int:
    return max(count - 1, 1).bit_length()


def sorting_work(elements: int, run: int, merges: bool = False) -> Work:
    """A bitonic network over runs of a length. Top-k then merges runs of k and halves them."""
    depth = halvings(run)
    stages = depth * (depth + 1) // 2 + (2 * (depth + 1) if merges else 0)
    return Work(_COMPARE_AND_SWAP * ((elements * stages + 1) // 2))


def suppression_work(scores: int, boxes: int, kept: int) -> Work:
    """A sort for each class, then each box that is kept against the later ones, half of all on average."""
    return Work(sorting_work(scores, boxes).simple + _OVERLAP * kept * boxes // 2)


def fourier_work(points: int, length: int, is_complex: bool) -> Work:
    """Radix 2: a complex butterfly is six multiply-adds for two points; a real signal needs half of them."""
    operations = 3 * halvings(length) * points
    return Work(operations if is_complex else (operations + 1) // 2)
