"""What a run proved, as `proof.json`."""

import json
from pathlib import Path
from typing import NamedTuple

from dse.study.search.proof import Proof
from simulator.support.atomic_write import write_atomically

PROOF = "proof.json"
FORMAT = 1


class Run(NamedTuple):
    """All that a proof depends on."""

    study: str
    trials: int
    stop_at_gap: float | None


def write_proof(folder: Path, run: Run, proof: Proof) -> None:
    content = json.dumps({"format": FORMAT, **run._asdict(), **proof._asdict()}, indent=1)
    write_atomically(folder / PROOF, lambda draft: draft.write_text(content, encoding="utf-8"))


def read_proof(folder: Path, run: Run) -> Proof | None:
    """None unless the file is of this study as it now stands."""
    try:
        content = json.loads((folder / PROOF).read_bytes())
        is_current = content["format"] == FORMAT and Run(*(content[name] for name in Run._fields)) == run
        return Proof(*(content[name] for name in Proof._fields)) if is_current else None
    except (OSError, ValueError, LookupError, TypeError):
        return None
