import os
import re
import shutil
import subprocess
import sys

from simulator.support.sources import ROOT, core_files

CALLEE = """
from simulator.support.jit import inlined

@inlined
def scaled(x):
    return x * {factor}
"""
CALLER = """
from simulator.support.jit import compiled
from {package}.callee import scaled

@compiled
def entry(x):
    return scaled(x)
"""


def test_an_edit_to_a_callee_in_another_folder_is_compiled(tmp_path):
    shutil.copytree(ROOT / "simulator", tmp_path / "simulator")
    for folder in ("compiler", "compiler/one", "compiler/other"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "__init__.py").touch()
    (tmp_path / "compiler/one/caller.py").write_text(CALLER.format(package="compiler.other"))

    def result(factor):
        (tmp_path / "compiler/other/callee.py").write_text(CALLEE.format(factor=factor))
        command = [sys.executable, "-B", "-c", "from compiler.one.caller import entry; print(entry(10))"]
        environment = os.environ | {"DSE_CACHE_DIR": str(tmp_path / "cache")}
        return int(subprocess.check_output(command, cwd=tmp_path, env=environment))

    assert [result(2), result(3)] == [20, 30]
    assert len(list((tmp_path / "cache").rglob("*.nbc"))) == 2


def test_the_caches_key_covers_every_file_with_compiled_code():
    marked = re.compile(r"^@(compiled|internal|inlined)$", re.M)
    sources = (path for package in ("simulator", "compiler", "dse") for path in (ROOT / package).rglob("*.py"))
    with_compiled_code = {path for path in sources if marked.search(path.read_text(encoding="utf-8"))}
    assert with_compiled_code
    assert with_compiled_code <= set(core_files())
