"""The dispatcher under a seeded schedule of slow and dying tasks. test_ray_tasks.py runs it on Ray."""

import itertools
import random
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from dse.study.cluster.dispatch import MOST_CHUNK_JOBS, MOST_CHUNKS_AHEAD, Died, Dispatcher, Done


class ScriptedTasks:
    def __init__(self, workers, seed=0, deaths=0, poison=None, job_s=0.01):
        self.workers, self.deaths, self.poison, self.job_s = workers, deaths, poison, job_s
        self.random = random.Random(seed)
        self.sent, self.most_flying = [], 0

    def capacity(self):
        return self.workers, 2 * self.workers

    def submit(self, jobs):
        self.sent.append(jobs)
        return len(self.sent) - 1

    def wait(self, handles):
        self.most_flying = max(self.most_flying, len(handles))
        handle = self.choose(handles)
        jobs = self.sent[handle]
        unlucky = self.deaths > 0 and self.random.random() < 0.3
        self.deaths -= unlucky
        dies = unlucky or self.poison in jobs
        return [(handle, Died("killed") if dies else Done([-job for job in jobs], self.job_s * len(jobs)))]

    def choose(self, handles):
        return self.random.choice(handles)


@given(st.integers(1, 9), st.integers(0, 400), st.integers(0, 3), st.integers())
def test_results_come_in_order_whatever_ends_first_or_dies(workers, count, deaths, seed):
    tasks = ScriptedTasks(workers, seed, deaths)
    assert list(Dispatcher(tasks, 300).map(range(count))) == [-job for job in range(count)]
    assert tasks.most_flying <= 2 * workers


def test_a_job_that_kills_its_worker_fails_alone():
    results = list(Dispatcher(ScriptedTasks(2, poison=57), 300).map(range(100)))
    assert results.pop(57)[:2] == ("failed", "its worker died 4 times: killed")
    assert results == [-job for job in range(100) if job != 57]


def test_chunks_grow_to_cover_the_cost_of_a_task_and_a_short_batch_is_shared_out():
    tasks = ScriptedTasks(4, job_s=0.003)
    dispatcher = Dispatcher(tasks, 300)
    list(dispatcher.map(range(10_000)))
    assert max(map(len, tasks.sent)) == 100
    assert len(tasks.sent) < 130
    list(dispatcher.map(range(12)))
    assert list(map(len, tasks.sent[-4:])) == [3, 3, 3, 3]


def test_the_others_work_on_past_a_slow_task_but_not_without_bound():
    tasks = ScriptedTasks(2, job_s=1e-6)
    tasks.choose = max  # The oldest task ends only when it is the last one left.
    assert next(Dispatcher(tasks, 300).map(itertools.count(1))) == -1
    assert 100 < len(tasks.sent) < 2 * MOST_CHUNKS_AHEAD + 16
    assert max(map(len, tasks.sent)) == MOST_CHUNK_JOBS


def test_a_long_wait_before_a_death_is_not_a_time_out(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("dse.study.cluster.dispatch.time", SimpleNamespace(monotonic=lambda: now[0]))

    def reason(tries_s):
        tasks, waits = ScriptedTasks(1, poison=7), iter(tries_s)

        def after_a_wait(handles):
            now[0] += next(waits)
            return handles[0]

        tasks.choose = after_a_wait
        return next(Dispatcher(tasks, 300).map([7])).reason

    assert reason([1, 900, 1, 900]) == "its worker died 4 times: killed"
    assert reason([302] * 4).startswith("timed out")
