import numpy as np
import pytest

from dse.serving import Arrivals
from dse.serving.arrivals import respelt
from simulator.errors import InputError
from tests.dse.serving.synthetic import listed


def test_poisson_gaps_are_exponential():
    gaps = np.diff(Arrivals.poisson("a", 200, duration_s=500).time_s)
    assert gaps.mean() == pytest.approx(1 / 200, rel=0.02)
    assert (gaps > 2 / 200).mean() == pytest.approx(np.exp(-2), rel=0.03)


def test_poisson_streams_repeat_under_a_seed_and_are_independent_of_each_other():
    def first_time(model="a", **options):
        return Arrivals.poisson(model, 10, duration_s=5, **options).time_s[0]

    assert first_time() == first_time()
    assert len({first_time(), first_time(seed=1), first_time("b"), first_time(queue=1)}) == 4


def test_streams_merge():
    merged = Arrivals.fixed("a", [1]) + Arrivals.fixed("b", [0], queue=1) + Arrivals.fixed("a", range(2, 3))
    assert listed(merged) == [(1, "a", 0), (0, "b", 1), (2, "a", 0)]


def test_letter_case_of_a_name_matters_only_where_it_tells_models_apart():
    arrivals = Arrivals.fixed("SSD", [0]) + Arrivals.fixed("ssd", [1])
    assert listed(respelt(arrivals, ["ssd"])) == [(0, "ssd", 0), (1, "ssd", 0)]
    assert listed(respelt(arrivals, ["ssd", "SSD"])) == listed(arrivals)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Arrivals.fixed("a", [0, -1]), "not negative"),
        (lambda: Arrivals.fixed("a", np.array([0, np.nan])), "finite"),
        (lambda: Arrivals.fixed("a", 3), "must list times"),
        (lambda: Arrivals.fixed("a", [0], queue=-1), "queue"),
        (lambda: Arrivals.poisson("a", 0, duration_s=1), "above 0"),
        (lambda: Arrivals.poisson("a", 1e9, duration_s=1e3), "shorten"),
    ],
)
def test_bad_streams_are_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()
