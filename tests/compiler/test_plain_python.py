"""With Numba switched off the same functions run as Python, so that a debugger and a coverage tool can see them."""

import json
import os
import subprocess
import sys
from pathlib import Path

from compiler.compilation import compile_workload
from compiler.pipeline import simulate
from compiler.programs import layer_program
from compiler.workload import Kind
from tests.random_cases import Builder, latency_floor_s, seeded_cases


def results():
    builder = Builder()
    hidden = builder.linear(builder.relu(builder.linear(builder.tensor((64, 48)), 96)), 32)
    network = builder.finish(builder.op("unknown", Kind.HOST, [hidden], (8,)))
    found = []
    for seed, case, hardware in seeded_cases(40, largest=48):
        workload = network if seed % 10 == 0 else case.workload
        program = layer_program(compile_workload(workload, hardware), 0, fast_forward=True).program
        found.append([simulate(workload, hardware).to_dict(), str(program), latency_floor_s(workload, hardware)])
    return json.dumps(found)


def test_plain_python_gives_the_compiled_codes_results(tmp_path):
    script = "from tests.compiler.test_plain_python import results; print(results())"
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1", "DSE_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", script]
    plain = subprocess.check_output(command, cwd=Path(__file__).parents[2], env=environment)
    assert json.loads(plain) == json.loads(results())
    assert not list(tmp_path.iterdir())  # Nothing was compiled.
