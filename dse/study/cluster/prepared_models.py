"""Fusing each model and planning its residency once: for all workers, and for later studies of the same models."""

import contextlib
import hashlib
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from compiler.workload import Workload
from dse.study.evaluation import Suite
from dse.study.provenance import code_digest, source_files
from simulator.hardware import Hardware
from simulator.support.cache_folder import cache_folder, write_to_cache

Outlines = Mapping[str, dict[Any, Any]]  # By model name, entries for the `compiler_cache` of its workload.
CHECKSUM_BYTES = 32


def prepare_outlines(suite: Suite) -> Outlines:
    """For the space's first design. Where it varies cores, dtype or switches, workers prepare the others as needed."""
    hardware = suite.hardware_at(tuple((key, axis[0]) for key, axis in suite.experiment.space.items()))
    outlines = {}
    for name, batches in suite.workloads.items():
        with contextlib.suppress(Exception):  # Its jobs meet the same error, and record it.
            outlines[name] = _cached_outlines(batches[0], hardware)
    adopt_outlines(suite, outlines)
    return outlines


def adopt_outlines(suite: Suite, outlines: Outlines) -> None:
    for name, entries in outlines.items():
        suite.workloads[name][0].compiler_cache.update(entries)


def _cached_outlines(workload: Workload, hardware: Hardware) -> dict[Any, Any]:
    from compiler.preparation import summaries_to_share, target_of

    key = repr((code_digest(), np.__version__, workload.digest, target_of(hardware))).encode()
    path = cache_folder() / "outlines" / hashlib.sha256(key).hexdigest()[:32]
    if stored := _read_checked(path, key):
        return pickle.loads(stored)
    entries = summaries_to_share(workload, hardware)
    if not _source_is_newer_than_process():
        stored = pickle.dumps(entries)
        write_to_cache(path, lambda draft: draft.write_bytes(hashlib.sha256(key + stored).digest() + stored))
    return entries


def _source_is_newer_than_process() -> bool:
    """As in a notebook after an edit. The digest is then not of the code that runs."""
    return max(path.stat().st_mtime for path in source_files()) > psutil.Process().create_time()


def _read_checked(path: Path, key: bytes) -> bytes | None:
    """Compiled code trusts the indexes in these arrays, so a damaged file must not get that far."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, stored = content[:CHECKSUM_BYTES], content[CHECKSUM_BYTES:]
    return stored if hashlib.sha256(key + stored).digest() == checksum else None
