"""Each model's own best design, against the one that the suite shares."""

from typing import NamedTuple

from dse.experiment import ModelEntry
from dse.metrics import bare
from dse.reporting.recommended_design import AREA, benefit_metrics
from dse.reporting.wording import change
from dse.study.storage.results import Study


class ModelBest(NamedTuple):
    model: str
    metric: str
    trial: int
    own: float
    shared: float

    @property
    def cost_of_sharing(self) -> float:
        return change(self.shared, self.own)


def per_model_best(study: Study) -> list[ModelBest]:
    """For each model, the feasible design that suits it best and is no worse for it in the other objectives."""
    if study.best is None or len(study.experiment.models) == 1:
        return []
    return [_model_best(study, study.best, model) for model in study.experiment.models]


def _model_best(study: Study, shared: int, model: ModelEntry) -> ModelBest:
    def own_form(metrics: list[str] | tuple[str, ...]) -> list[str]:
        names = [bare(metric) for metric in metrics if metric.rpartition(".")[0] in ("", model.name)]
        known = [name for name in names if name != "p99_latency_s" or model.requests_per_s]
        return [name if name == AREA else f"{model.name}.{name}" for name in known]

    metric = next(iter(own_form(benefit_metrics(study.experiment))), f"{model.name}.latency_s")
    bounds = {other: study.value(shared, other) for other in own_form(study.experiment.minimize)}
    allowed = [trial for trial in study.ranking if study.records[trial].outcome.meets(bounds)]
    best = min(allowed, key=lambda trial: (study.value(trial, metric), trial != shared, study.value(trial, AREA)))
    return ModelBest(model.name, metric, best, study.value(best, metric), study.value(shared, metric))
