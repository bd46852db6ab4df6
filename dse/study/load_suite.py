"""The workloads of an experiment's models."""

import warnings
from collections.abc import Callable
from pathlib import Path

from compiler.workload import Workload
from dse.experiment import Experiment, ModelEntry
from dse.study.evaluation import Suite
from dse.study.provenance import changes_since_resolved, resolve
from simulator.errors import InputError, ModelingWarning, StudyWarning


def load_suite(experiment: Experiment, source: Path | None, on_model: Callable[[str], None]) -> Suite:
    """Captures each model, or finds it in the cache, and resolves the experiment. `source` is its file, if any."""
    workloads = {}
    for index, model in enumerate(experiment.models):
        on_model(model.name)
        try:
            workloads[model.name] = _load(model, experiment.serving.max_batch)
            workloads[model.name][-1].check_sizes()
        except InputError as error:
            raise InputError(f"{f'{source}: ' if source else ''}models[{index}] ({model.name}): {error}") from None
    resolved = resolve(experiment, workloads)
    if changes := changes_since_resolved(experiment, resolved):
        remark = f"since this experiment was resolved, {'; '.join(changes)}: the trials may differ"
        warnings.warn(remark, StudyWarning, stacklevel=1)
    for name, (workload, *_) in workloads.items():
        if host_ops := workload.host_ops:
            remark = f"{name} has {len(host_ops)} ops with no cost model, which run on the host, such as {host_ops[0]}"
            warnings.warn(remark, ModelingWarning, stacklevel=1)
    return Suite(resolved, workloads)


def _load(model: ModelEntry, max_batch: int) -> tuple[Workload, ...]:
    if model.requests_per_s and max_batch > 1:
        from dse.serving.batch_sizes import load_batches

        return load_batches(model, max_batch)
    from dse.zoo import load_workload

    return (load_workload(model.model, model.input, **model.options),)
