"""The op table. A rule turns a call into steps; an op's name or its tags choose the rule."""

import functools
import re
from collections.abc import Callable

from compiler.frontends.pytorch import private
from compiler.frontends.pytorch.call import Call, Step
from compiler.frontends.tables import joined

Rule = Callable[[Call], Step | list[Step]]

RULES: dict[str, Rule] = {}
# What rules print that is the name of no operator.
STEP_NAMES = frozenset(("convert", "convolution_weight_gradient", "reinterpret"))


def rule(names: str) -> Callable[[Rule], Rule]:
    """Enters a rule under each of the names, which spaces part."""

    def enter(function: Rule) -> Rule:
        for name in names.split():
            if RULES.setdefault(name, function) is not function:
                raise ValueError(f"'{name}' is in the op table twice")
        return function

    return enter


def by_name(groups: dict[str, object]) -> dict:
    """Spells out a table whose keys are several names."""
    return joined(*(dict.fromkeys(names.split(), value) for names, value in groups.items()))


@functools.cache
def name_of(op: private.Operator) -> str:
    """One name for all forms of an op: `_softmax`, `add_`, `native_layer_norm`. Other libraries keep a prefix."""
    signature = private.signature_of(op)
    return plain_name(signature.namespace, signature.name)


def plain_name(namespace: str, name: str) -> str:
    if namespace == "aten":
        return re.sub(r"^native_", "", name.strip("_"))
    return name.strip("_") if namespace == "torchvision" else f"{namespace}::{name}"
