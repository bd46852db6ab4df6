import pyarrow.parquet as pq
import yaml

from dse.cli import main
from dse.serving import Arrivals, serve
from dse.shipped import shipped_folder
from dse.zoo import load_workload
from simulator.hardware import Hardware

RATES = {"ssdlite320_mobilenet_v3_large": 30, "resnet18": 100}


def test_the_search_finds_a_chip_that_meets_the_target_on_other_arrivals(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    experiment = yaml.safe_load((shipped_folder("experiments") / "serving.yaml").read_text(encoding="utf-8"))
    experiment |= {"space": {"array_size": [8, 32, 128], "dram_gb_s": [1, 8, 32]}, "sampler": "grid", "trials": 9}
    (tmp_path / "few_designs.yaml").write_text(yaml.safe_dump(experiment))
    assert main(["run", "few_designs.yaml", "--out", "out", "--workers", "1"]) == 0
    trials = pq.read_table("out/trials.parquet").to_pylist()
    overloaded = [trial for trial in trials if "cannot keep up" in (trial["reason"] or "")]
    assert overloaded
    assert all(not trial["feasible"] and trial["p99_latency_s"] is None for trial in overloaded)

    detections, classifications = (Arrivals.poisson(*stream, duration_s=1000, seed=7) for stream in RATES.items())
    models = {name: load_workload(name) for name in RATES}
    assert serve(models, detections + classifications, Hardware.load("out/best.yaml")).p99_latency_s < 0.020 * 1.1
