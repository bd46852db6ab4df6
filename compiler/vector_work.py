"""Vector operations for each element of the functions that every front end meets, counted from their formulas."""

from compiler.workload import Work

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
    "softmax": Work(4, 1),  # Maximum, subtract, exponential, sum, scale.
    "layer_norm": Work(7),  # Sum, subtract, square, sum, scale, weight, bias.
    "rms_norm": Work(4),  # Square, sum, scale, weight.
}


def work_of(per_element: Work, elements: int) -> Work:
    return Work(per_element.simple * elements, per_element.special * elements)
