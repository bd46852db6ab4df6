"""What a run proved, as `proof.json`."""

import json
from pathlib import Path

from dse.study.search.proof import Proof
from simulator.support.atomic_write import write_atomically

PROOF = "proof.json"
FORMAT = 1


def write_proof(folder: Path, study_id: str, trials: int, proof: Proof) -> None:
    content = json.dumps({"format": FORMAT, "study": study_id, "trials": trials, **proof._asdict()}, indent=1)
    write_atomically(folder / PROOF, lambda draft: draft.write_text(content, encoding="utf-8"))


def read_proof(folder: Path, study_id: str, trials: int) -> Proof | None:
    """None unless the file is of this study as it now stands."""
    try:
        content = json.loads((folder / PROOF).read_bytes())
        is_current = (content["format"], content["study"], content["trials"]) == (FORMAT, study_id, trials)
        return Proof(*(content[name] for name in Proof._fields)) if is_current else None
    except (OSError, ValueError, LookupError, TypeError):
        return None
