"""Search NPU designs for PyTorch models. Names load on first use, so that importing this package is instant."""

from importlib import import_module
from typing import Any

from dse import package_names

__version__ = "0.2.0"

package_names.bind_our_packages()

_HOME_OF = {
    "GenerationReport": "dse.generation.report",
    "Hardware": "simulator.hardware",
    "InfeasibleError": "simulator.errors",
    "InputError": "simulator.errors",
    "ModelingWarning": "simulator.errors",
    "Report": "simulator.report",
    "Study": "dse.study.storage.results",
    "StudyError": "dse.study",
    "StudyWarning": "simulator.errors",
    "TokenServingReport": "dse.token_serving.report",
    "Workload": "compiler.workload",
    "load_study": "dse.study.storage.results",
    "run": "dse.driver",
    "capture": "compiler.frontends.pytorch",
    "force_host": "compiler.frontends.pytorch.overrides",
    "record": "compiler.frontends.pytorch",
    "register_op": "compiler.frontends.pytorch.overrides",
    "serve_tokens": "dse.token_serving.serve",
    "session": "dse.npu",
    "verify": "compiler.executor",
    "simulate": "compiler.pipeline",
    "simulate_generation": "dse.generation.request",
}
__all__ = list(_HOME_OF)
_RUN_COMPILED_CODE = ("run", "serve_tokens", "simulate", "simulate_generation", "verify")
_loaded: dict[str, Any] = {}


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'dse' has no attribute '{name}'")
    if name not in _loaded:
        with package_names.our_packages():
            _loaded[name] = getattr(import_module(_HOME_OF[name]), name)
    value = _loaded[name]
    if name in _RUN_COMPILED_CODE and package_names.names_are_lent():
        return package_names.our_packages()(value)  # Numba looks our modules up by name as it loads their code.
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
