"""Finding a preset or a hardware file, following its `base`, and writing one."""

import os
import warnings
from functools import cache
from pathlib import Path

import yaml

from simulator.config.design import Design, cores_of
from simulator.config.pytorchsim import is_pytorchsim, read_pytorchsim
from simulator.config.scalesim import is_scalesim, read_scalesim
from simulator.config.values import read_value
from simulator.errors import InputError, ModelingWarning
from simulator.keys import KEYS, Value, expand_changes
from simulator.support.parsing.limits import MAX_BASE_CHAIN
from simulator.support.parsing.nodes import Node
from simulator.support.parsing.quantities import parse_whole
from simulator.support.parsing.text import find_file
from simulator.support.parsing.yaml_file import read_yaml

FORMAT = 1
PRESETS = Path(__file__).parents[1] / "presets"


@cache
def preset_paths() -> dict[str, Path]:
    return {path.stem: path for path in sorted(PRESETS.glob("*.yaml"))}


def preset_names() -> list[str]:
    return list(preset_paths())


def load_keys(source: str | os.PathLike[str]) -> dict[str, Value]:
    """Of a preset by name, or of a hardware file of any format."""
    return _announced(_load_source(source))


def keys_from_node(node: Node) -> dict[str, Value]:
    """Of hardware inside another file: a preset, a path, or keys with an optional `base`."""
    return _announced(_read_keys(node, ()) if isinstance(node.value, dict) else _load_named_by(node, ()))


def core_partition(source: str | os.PathLike[str]) -> tuple[int, ...] | None:
    """The request queue that each core serves, where the file is PyTorchSim's and has a `partition`."""
    return _load_source(source).partition


def keys_to_yaml(keys: dict[str, Value]) -> str:
    """A hardware file. With every key, it depends on no preset or default."""
    return yaml.safe_dump({"format": FORMAT, **keys}, sort_keys=False)


def _announced(design: Design) -> dict[str, Value]:
    for remark in design.remarks:
        warnings.warn(remark, ModelingWarning, stacklevel=1)  # From one line, so that Python shows each text once.
    return dict(design.keys)


def _load_source(source: str | os.PathLike[str]) -> Design:
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"hardware is a preset's name, a file's path or a Hardware, not {source!r:.60}")
    return _load(os.fspath(source), Path(), ())


def _load_named_by(node: Node, chain: tuple[Path, ...]) -> Design:
    with node.located():
        return _load(node.text(), node.file.parent, chain)


def _load(name: str, folder: Path, chain: tuple[Path, ...]) -> Design:
    """`chain` holds the files whose `base` led here."""
    if name in preset_paths():
        return _preset(name)
    path = find_file(name, folder, preset_paths().values(), "hardware")
    chain = (*chain, path.resolve())
    if chain[-1] in chain[:-1]:
        raise InputError(f"the bases form a cycle: {' -> '.join(file.name for file in chain)}")
    if len(chain) > MAX_BASE_CHAIN:
        raise InputError(f"the chain of bases is past the limit of {MAX_BASE_CHAIN} files")
    if is_scalesim(path):
        return read_scalesim(path)
    root = read_yaml(path)
    return read_pytorchsim(root) if is_pytorchsim(root) else _read_keys(root, chain)


@cache
def _preset(name: str) -> Design:
    return _read_keys(read_yaml(preset_paths()[name]), ())


def _read_keys(node: Node, chain: tuple[Path, ...]) -> Design:
    if "format" in node.fields():  # First, since a later format may have keys that are unknown here.
        _check_format(node.required("format"))
    if "models" in node.fields():
        raise node.error("this is an experiment, not hardware")
    fields = node.fields([*KEYS, "base", "format"], "hardware key")
    base = _load_named_by(fields["base"], chain) if "base" in fields else Design({})
    changes = {name: read_value(name, value) for name, value in fields.items() if name in KEYS}
    with fields.get("array_size", node).located():
        keys = base.keys | expand_changes(changes)
    return Design(keys, base.partition if cores_of(keys) == cores_of(base.keys) else None, base.remarks)


def _check_format(node: Node) -> None:
    with node.located():
        if parse_whole(node.text()) != FORMAT:
            raise InputError(f"this release reads format {FORMAT}, not {node.text()}; upgrade npu-dse")
