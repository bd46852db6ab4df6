"""What happened to each request, and the summary of each model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dse.serving.state import BATCH, NONE
from dse.serving.timeline import Timeline

if TYPE_CHECKING:
    import pyarrow as pa

PERCENTILES = {"p50_latency_s": 50, "p95_latency_s": 95, "p99_latency_s": 99}
MODEL_FIGURES = (
    *PERCENTILES,
    "mean_latency_s",
    "mean_queueing_s",
    "mean_batch_size",
    "throughput_per_s",
    "utilization",
)
ERRORS_SHOWN = 3


@dataclass(frozen=True, eq=False, repr=False)
class ServingReport:
    """`requests` and `models` are Arrow tables; `print(report)` gives the summary."""

    _model_names: Sequence[str]
    _columns: Mapping[str, np.ndarray]  # A row a request. What has not happened is NaN, or NONE.
    _errors: Mapping[int, str] = field(default_factory=dict)

    @cached_property
    def requests(self) -> "pa.Table":
        """A row for each request, in the order that they were given."""
        import pyarrow as pa

        columns = self._columns
        count, unbatched = len(columns["model"]), columns["batch_id"] == NONE
        times = ("arrival_s", "start_s", "finish_s", "queueing_s", "latency_s")
        errors = [self._errors.get(request) for request in range(count)] if self._errors else None
        return pa.table(
            {
                "request": np.arange(count),
                "model": pa.array(self._model_names, pa.string()).take(columns["model"]),
                "queue": columns["queue"],
                **{name: pa.array(columns[name], mask=np.isnan(columns[name])) for name in times},
                **{name: pa.array(columns[name], mask=unbatched) for name in ("batch_size", "batch_id")},
                "error": pa.array(errors, pa.string()) if errors else pa.nulls(count, pa.string()),
            }
        )

    @cached_property
    def models(self) -> "pa.Table":
        """A row for each model. Its figures are of the requests that finished."""
        import pyarrow as pa

        counts = [(name, pa.int64()) for name in ("requests", "finished", "failed")]
        schema = pa.schema([("model", pa.string()), *counts, *((name, pa.float64()) for name in MODEL_FIGURES)])
        return pa.Table.from_pylist(self._model_rows, schema)

    @cached_property
    def duration_s(self) -> float:
        """From the first arrival to the last finish."""
        finishes = self._columns["finish_s"]
        return 0.0 if np.isnan(finishes).all() else float(np.nanmax(finishes) - self._columns["arrival_s"].min())

    @property
    def p99_latency_s(self) -> float | None:
        """Of all requests that finished, whatever their model."""
        latencies = self._columns["latency_s"]
        return None if np.isnan(latencies).all() else float(np.nanpercentile(latencies, 99))

    def to_dict(self) -> dict[str, Any]:
        """Everything, as values that JSON can hold."""
        return {
            "duration_s": self.duration_s,
            "p99_latency_s": self.p99_latency_s,
            "models": self.models.to_pylist(),
            "requests": self.requests.to_pylist(),
        }

    @cached_property
    def _model_rows(self) -> list[dict[str, Any]]:
        columns, rows = self._columns, []
        failed_models = columns["model"][list(self._errors)]
        for index, name in enumerate(self._model_names):
            own = columns["model"] == index
            done = np.flatnonzero(own & ~np.isnan(columns["finish_s"]))
            counts = {"requests": int(own.sum()), "finished": len(done), "failed": int((failed_models == index).sum())}
            rows.append({"model": name, **counts, **self._figures(done)})
        return rows

    def _figures(self, done: np.ndarray) -> dict[str, float | None]:
        if not len(done):
            return dict.fromkeys(MODEL_FIGURES)
        latencies = self._columns["latency_s"][done]
        per_s = 1 / self.duration_s if self.duration_s else 0.0
        return {
            **dict(zip(PERCENTILES, np.percentile(latencies, list(PERCENTILES.values())).tolist(), strict=True)),
            "mean_latency_s": float(latencies.mean()),
            "mean_queueing_s": float(self._columns["queueing_s"][done].mean()),
            "mean_batch_size": float(len(done) / (1 / self._columns["batch_size"][done]).sum()),
            "throughput_per_s": len(done) * per_s,
            "utilization": min(float(self._columns["chip_s"][done].sum()) * per_s, 1.0),
        }

    def __repr__(self) -> str:
        return f"<ServingReport of {len(self._columns['model']):,} requests over {self.duration_s:.6g} s>"

    def __str__(self) -> str:
        rows = self._model_rows
        table = [["model", "finished", "failed", "p50 ms", "p95 ms", "p99 ms", "throughput /s", "utilization"]]
        for row in rows:
            figures = ["-"] * 5
            if row["finished"]:
                figures = [f"{row[name] * 1e3:,.3f}" for name in PERCENTILES]
                figures += [f"{row['throughput_per_s']:,.1f}", f"{row['utilization']:.1%}"]
            table.append([row["model"], f"{row['finished']:,}", f"{row['failed']:,}", *figures])
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        finished, total = (sum(row[count] for row in rows) for count in ("finished", "requests"))
        lines = [f"Served {finished:,} of {total:,} requests in {self.duration_s * 1e3:,.3f} ms"]
        lines += ["  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for name, *cells in table]
        lines += [f"request {request} failed: {error}" for request, error in [*self._errors.items()][:ERRORS_SHOWN]]
        if len(self._errors) > ERRORS_SHOWN:
            lines.append(f"and {len(self._errors) - ERRORS_SHOWN:,} more; see the error column of report.requests")
        return "\n".join(lines)


def report_of(
    timeline: Timeline,
    model_names: Sequence[str],
    *,
    model: np.ndarray,
    queue: np.ndarray,
    arrival_cycles: np.ndarray,
    core_share_of_queue: Sequence[float],
    errors: Mapping[int, str],
) -> ServingReport:
    """The run so far. `model` (an index into the names), `queue` and `arrival_cycles` have a row a request."""
    batch_id = timeline.requests["batch"].copy()
    batch_id[list(errors)] = NONE
    no_batch = np.zeros(1, BATCH)  # Placed last, where NONE points.
    no_batch["start"] = no_batch["finish"] = np.nan
    no_batch["size"] = 1
    batch = np.concatenate([timeline.batches, no_batch])[batch_id]
    cycles = {
        "arrival_s": arrival_cycles,
        "start_s": batch["start"],
        "finish_s": batch["finish"],
        "queueing_s": batch["start"] - arrival_cycles,
        "latency_s": batch["finish"] - arrival_cycles,
        "chip_s": batch["busy_cycles"] / batch["size"] * np.asarray(core_share_of_queue)[queue],
    }
    columns = {name: values / timeline.cycles_per_s for name, values in cycles.items()}
    columns |= {"model": model, "queue": queue, "batch_size": batch["size"].copy(), "batch_id": batch_id}
    return ServingReport(tuple(model_names), columns, dict(errors))
