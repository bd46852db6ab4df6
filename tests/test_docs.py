"""The manual is true: its `sh` and `python` blocks run, its links lead somewhere, and it lists every hardware key."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from dse.experiment_file import load_experiment
from simulator.keys import KEYS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.M | re.S)


def pages_with(language):
    return [pytest.param(page, language, id=f"{page.stem}-{language}") for page in PAGES if blocks(page, language)]


@pytest.mark.parametrize(("page", "language"), pages_with("sh") + pages_with("python"))
def test_the_examples_of_a_page_run_in_order(page, language, tmp_path):
    script = tmp_path / f"examples.{'py' if language == 'python' else 'sh'}"
    script.write_text("".join(blocks(page, language)))
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "MLFLOW_TRACKING_URI": "",
    }
    command = [sys.executable, script] if language == "python" else ["bash", "-e", script]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-2000:]


def test_the_readmes_experiment_is_the_shipped_camera(tmp_path):
    (tmp_path / "readme.yaml").write_text(blocks(PAGES[0], "yaml")[0])
    assert load_experiment(tmp_path / "readme.yaml") == load_experiment("camera")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], anchor


def test_the_readme_lists_every_page_and_the_manual_every_hardware_key():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
    manual = (ROOT / "docs/hardware.md").read_text() + (ROOT / "docs/compiler.md").read_text()
    assert [key for key in KEYS if f"`{key}`" not in manual] == []


def test_the_worked_example_shows_what_its_code_prints(capsys):
    page = ROOT / "docs/one-layer.md"
    exec("".join(blocks(page, "python")), {})
    assert capsys.readouterr().out == "".join(blocks(page, "text"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_source_files_that_a_page_names_exist(page):
    named = re.findall(r"`((?:compiler|simulator|dse|tests|benchmarks)/[\w/]+(?:\.py)?)`", page.read_text())
    assert [path for path in named if not (ROOT / path).exists()] == []
