"""Rewrites a model's ops as a runtime would run them, where its code does more work than its result needs.

Which rows a gather picks, and where a ring buffer starts, is data. So the views that these rewrites make have the
right sizes and runs, but not the addresses of any one run, and a recording for the executor is left as it was written.
"""

from collections.abc import Callable

from compiler.workload.deployment.caches import note_expanded_caches, update_caches_in_place
from compiler.workload.deployment.dense_experts import compute_routed_experts_only
from compiler.workload.deployment.draft import Draft
from compiler.workload.deployment.gathers import read_gathered_in_place
from compiler.workload.deployment.masks import share_masks
from compiler.workload.deployment.softmax import simplify_softmaxes
from compiler.workload.ops import Work
from compiler.workload.workload import Workload


def deployed(workload: Workload, from_positions: Callable[[int], Work | None] = lambda _: None) -> Workload:
    """`from_positions` gives the work for one element of a constant that follows from positions alone, else None."""
    draft = Draft(workload)
    update_caches_in_place(draft)
    compute_routed_experts_only(draft)
    read_gathered_in_place(draft)
    simplify_softmaxes(draft)
    share_masks(draft, from_positions)
    note_expanded_caches(draft)
    return draft.finished()
