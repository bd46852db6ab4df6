"""The tree stays readable, and the names that a release documented stay where they were."""

import pkgutil
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCES = [path for package in ("compiler", "dse", "simulator") for path in (ROOT / package).rglob("*.py")]
MOST_MODULES = 20

RELEASED_NAMES = {
    "dse": "Hardware InfeasibleError InputError ModelingWarning Report Study StudyError Workload capture force_host "
    "load_study record register_op run session simulate verify",
    "dse.reporting": "write_report",
    "dse.scheduler": "PyTorchSimRunner Request Scheduler SchedulerDNNModel poisson_request_generator",
    "dse.serving": "Arrivals ServingReport serve",
    "dse.zoo": "build_model check_model load_workload model_names",
    "dse.npu": "compile_backend",
    "dse.cli": "main",
    "dse.study.provenance": "build",
    "compiler.compilation": "compile_workload",
    "compiler.pipeline": "simulate",
    "compiler.programs": "layer_program",
    "compiler.workload": "Buffer Kind Op Role View Work Workload dense_view",
    "simulator.errors": "InfeasibleError InputError ModelingWarning",
    "simulator.hardware": "Hardware KEYS",
    "simulator.program": "Program",
    "simulator.report": "Report TOTALS",
}


def test_no_folder_is_too_full_to_read():
    modules = Counter(path.parent for path in [*SOURCES, *(ROOT / "tests").rglob("*.py")])
    assert {folder: count for folder, count in modules.items() if count > MOST_MODULES} == {}


def test_the_source_patches_nothing_with_mocks():
    assert [path for path in SOURCES if "unittest" in path.read_text(encoding="utf-8")] == []


@pytest.mark.parametrize("module", RELEASED_NAMES)
def test_released_names_still_import(module):
    for name in RELEASED_NAMES[module].split():
        assert pkgutil.resolve_name(f"{module}:{name}") is not None
