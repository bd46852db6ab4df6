"""How each parameter moves the metrics: alone, and with the others free."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from dse.reporting.recommended_design import RecommendedDesign
from dse.reporting.steps import is_ordered
from dse.study.evaluation import Outcome
from simulator.keys import Value

SWEPT_VALUES = 5  # Besides the design's own and its neighbours. Each costs a simulation of the suite.


@dataclass(frozen=True)
class Effect:
    key: str
    # With every other key as recommended. Averages over trials would mostly show where the sampler went.
    alone: dict[Value, Outcome]
    feasible: dict[Value, list[Outcome]]  # The feasible designs tried, by their value of the key.


def effects_around(design: RecommendedDesign) -> list[Effect]:
    study, effects = design.study, []
    swept = {key: _swept(axis, design.point[key]) for key, axis in design.experiment.space.items() if len(axis) > 1}
    outcomes = design.with_settings((key, value) for key, values in swept.items() for value in values)
    for key, values in swept.items():
        feasible = defaultdict(list)
        for trial in study.ranking:
            feasible[dict(study.records[trial].point)[key]].append(study.records[trial].outcome)
        effects.append(Effect(key, {value: outcomes[key, value] for value in values}, dict(feasible)))
    return effects


def _swept(axis: Sequence[Value], own: Value) -> Sequence[Value]:
    if not is_ordered(axis) or len(axis) <= SWEPT_VALUES + 3:
        return axis
    own_index = axis.index(own)
    spread = {round(step * (len(axis) - 1) / (SWEPT_VALUES - 1)) for step in range(SWEPT_VALUES)}
    neighbours = {own_index - 1, own_index, own_index + 1}
    return [axis[index] for index in sorted(spread | neighbours) if 0 <= index < len(axis)]
