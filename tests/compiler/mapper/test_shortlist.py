from compiler.compilation import compile_workload
from compiler.mapper.workspace import EXHAUSTIVE_LENGTH, new_workspace
from compiler.pipeline import simulate
from tests.random_cases import seeded_cases


def test_on_small_layers_the_mapper_is_within_two_percent_of_simulating_every_candidate():
    exhaustive = {cores: new_workspace(cores, exhaustive=True) for cores in (1, 2, 3, 4)}
    for seed, case, hardware in seeded_cases(200, largest=96, switches=False):
        best = compile_workload(case.workload, hardware, exhaustive[hardware.cores]).rows["cycles"].sum()
        assert 0 < exhaustive[hardware.cores].search["count"][0] < EXHAUSTIVE_LENGTH, seed
        assert simulate(case.workload, hardware).cycles <= 1.02 * best, seed
