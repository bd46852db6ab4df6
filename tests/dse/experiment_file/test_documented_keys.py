import re
from pathlib import Path

import pytest
import yaml

from dse.experiment_file import load_experiment
from dse.experiment_file.models import MODEL_FIELDS
from dse.experiment_file.reading import EXPERIMENT_FIELDS, SERVING_FIELDS
from tests.typed_files import write

PAGE = (Path(__file__).parents[3] / "docs/experiments.md").read_text(encoding="utf-8")
EXAMPLES = [data for text in re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL) if (data := yaml.safe_load(text))]


def test_the_reference_has_exactly_the_keys_that_load():
    assert set(re.findall(r"(?m)^\| `(\w+)` \|", PAGE)) == {*EXPERIMENT_FIELDS, *MODEL_FIELDS, *SERVING_FIELDS}


@pytest.mark.parametrize("example", EXAMPLES)
def test_each_example_loads_and_has_an_effect(tmp_path, example):
    least = {"models": ["alexnet"], "space": {"cores": 1}}
    plain = load_experiment(write(tmp_path, "study.yaml", yaml.safe_dump(least)))
    assert load_experiment(write(tmp_path, "study.yaml", yaml.safe_dump(least | example))) != plain
