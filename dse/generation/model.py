"""A model that generates text, at every batch and length, with each kind of block once. It needs no torch."""

import dataclasses
import hashlib
import json
import os
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from compiler.workload import Kind, Op, Workload
from dse.generation.template import Sizes, Template, with_integers
from simulator.errors import InputError

FORMAT_VERSION = 1
MOST_REMEMBERED = 2048
_MARK = "npu-dse.generating-model"

Value = TypeVar("Value")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class GeneratingModel:
    """A step runs some ops, then a block for each layer, and then the head, which scores the last position only."""

    prefill: Template  # With no past.
    decode: Template  # With one new token.
    chunk: Template  # With neither limit.
    blocks: tuple[str, ...]  # The modules that the templates have.
    windows: tuple[int | None, ...]  # For each block, the most keys that a query attends to.
    layers: tuple[int, ...]  # For each of the model's layers, the block that stands for it.
    positions: int | None = None  # The most tokens of a sequence.
    experts: int = 0  # Of a layer.
    top_k: int = 0

    def check_length(self, tokens: int) -> None:
        """Of a prompt and its output together. The last token is never read, so it needs no position."""
        if self.positions and tokens - 1 > self.positions:
            raise InputError(
                f"the request needs {tokens - 1:,} positions and the model has {self.positions:,}; "
                f"prompt_tokens and output_tokens may add up to {self.positions + 1:,}"
            )

    def template_for(self, sizes: Sizes) -> Template:
        return self.prefill if not sizes.past else self.decode if sizes.new == 1 else self.chunk

    def workload(self, sizes: Sizes) -> Workload:
        """Of one step, with each block once. Products by experts are left for `routing.py` to fill in."""
        template = self.template_for(sizes)
        form, windows = template.form, (None, *self.windows, None)
        values = {
            window: template.values(sizes._replace(past=min(sizes.past, window - 1)) if window else sizes)
            for window in set(windows)
        }
        buffers, ops = list(form.buffers), []
        sized: dict[int, int] = {}
        for op, part in zip(form.ops, self.parts_of([op.module for op in form.ops]), strict=True):
            own = values[windows[part]]
            op = with_integers(op, own.__getitem__)
            for view in (*op.inputs, *op.outputs):
                sized[view.buffer] = max(sized.get(view.buffer, 0), own[buffers[view.buffer].elements])
            ops.append(_masked(op, windows[part]) if sizes.new > 1 else op)
        buffers = [
            each._replace(elements=sized.get(at, values[None][each.elements])) for at, each in enumerate(buffers)
        ]
        return Workload(tuple(buffers), tuple(ops), form.notes, sizes.batch)

    def parts_of(self, modules: list[str]) -> list[int]:
        """For ops or layers in running order: 0 before the blocks, 1 for the first block and so on, then the head."""
        parts: list[int] = []
        for module in modules:
            inside = (part for part, block in enumerate(self.blocks, 1) if f"{module}.".startswith(f"{block}."))
            parts.append(next(inside, len(self.blocks) + 1 if parts and parts[-1] else 0))
        return parts

    @property
    def runs_of_parts(self) -> np.ndarray:
        """How often a step runs each part, as `parts_of` numbers them."""
        return np.array([1, *np.bincount(self.layers, minlength=len(self.blocks)), 1])

    def remembered(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """What follows from this model alone is made once. It is not saved or sent."""
        known = self._known
        if key in known:
            known.move_to_end(key)
            return known[key]
        value = known[key] = make()
        if len(known) > MOST_REMEMBERED:
            known.popitem(last=False)
        return value

    @cached_property
    def _known(self) -> OrderedDict[Hashable, Any]:
        return OrderedDict()

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self._content(), sort_keys=True).encode()).hexdigest()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a JSON file."""
        stored = {_MARK: FORMAT_VERSION, "digest": self.digest, "model": self._content()}
        Path(path).write_text(json.dumps(stored, separators=(",", ":")), encoding="ascii")

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "GeneratingModel":
        try:
            stored = json.loads(Path(path).read_bytes())
            if stored[_MARK] > FORMAT_VERSION:
                raise InputError(f"{path}: format {stored[_MARK]} is newer than this npu-dse; upgrade it")
            templates, rest = stored["model"][:3], stored["model"][3:]
            fields = [
                *map(Template.from_json, templates),
                *(tuple(each) if isinstance(each, list) else each for each in rest),
            ]
            if (model := GeneratingModel(*fields)).digest == stored["digest"]:  # type: ignore[arg-type]
                return model
        except InputError:
            raise
        except FileNotFoundError:
            raise InputError(f"{path}: no such file") from None
        except (OSError, KeyError, TypeError, ValueError):
            pass
        raise InputError(f"{path}: not a saved generating model, or a damaged one; save it again")

    def _fields(self) -> list[Any]:
        return [getattr(self, field.name) for field in dataclasses.fields(self)]

    def _content(self) -> list[Any]:
        return [each.to_json() if isinstance(each, Template) else each for each in self._fields()]

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return GeneratingModel, tuple(self._fields())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GeneratingModel) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        experts = f", {self.top_k} of {self.experts} experts" * bool(self.experts)
        return f"<GeneratingModel of {len(self.layers)} layers{experts}>"


def _masked(op: Op, window: int | None) -> Op:
    """With the band of its causal mask, if it is attention or masks the scores of one."""
    if op.kind is not Kind.ATTENTION and "band" not in op.attrs:
        return op
    queries, keys = op.outputs[0].shape[-2:]
    keys = op.inputs[1].shape[2] if op.kind is Kind.ATTENTION else keys
    past, window = keys - queries, window if window and window < keys else 0
    attrs: dict[str, Any] = {"band": [past, window]}
    if op.kind is Kind.ATTENTION:
        attrs = {"causal": True, "past": past, "window": window}
    return dataclasses.replace(op, attrs={**op.attrs, **attrs})
