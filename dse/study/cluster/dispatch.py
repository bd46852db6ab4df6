"""An ordered map over workers that may die: chunked tasks, a bounded number in flight, and retries."""

import math
import time
from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple, Protocol

from dse.study.evaluation import failure

# A task costs a few milliseconds to send. This keeps that near 1%, and is what the death of a worker loses.
CHUNK_S = 0.3
FIRST_CHUNK_JOBS = 4
MOST_CHUNK_JOBS = 512
# Results wait for those before them. This many chunks for each worker may be ahead of a slow one.
MOST_CHUNKS_AHEAD = 64
MOST_DEATHS = 4


class Done(NamedTuple):
    results: list[Any]
    seconds: float


class Died(NamedTuple):
    cause: str


class Tasks(Protocol):
    def capacity(self) -> tuple[int, int]:
        """The number of workers now, and of tasks to keep in flight."""

    def submit(self, jobs: Sequence[Any], /) -> Hashable: ...

    def wait(self, handles: Sequence[Any]) -> list[tuple[Any, Done | Died]]:
        """Some tasks that have ended; none if that takes long."""


@dataclass
class _Chunk:
    first: int  # The position of its first job.
    jobs: list[Any]
    deaths: int = 0
    sent_at: float = 0.0
    shortest_try_s: float = math.inf  # From being sent to its worker's death, with any wait for a core.


class Dispatcher:
    def __init__(self, tasks: Tasks, time_limit_s: float) -> None:
        self._tasks = tasks
        self._time_limit_s = time_limit_s
        self._chunk_jobs = FIRST_CHUNK_JOBS
        self._recent: deque[tuple[int, float]] = deque(maxlen=16)

    def map(self, jobs: Iterable[Any]) -> Iterator[Any]:
        """The result of each job, in order. A job that keeps killing its worker gives a failed pair."""
        chunks = self._chunks(iter(jobs))
        retries: deque[_Chunk] = deque()
        flying: dict[Any, _Chunk] = {}
        results: dict[int, Any] = {}
        position = 0
        while True:
            workers, most_flying = self._tasks.capacity()
            may_run_ahead = len(results) < MOST_CHUNKS_AHEAD * workers * self._chunk_jobs
            while len(flying) < most_flying:
                chunk = retries.popleft() if retries else next(chunks, None) if may_run_ahead else None
                if chunk is None:
                    break
                chunk.sent_at = time.monotonic()
                flying[self._tasks.submit(chunk.jobs)] = chunk
            while position in results:  # Only now, so that the workers have work while the caller has its turn.
                yield results.pop(position)
                position += 1
            if not flying and may_run_ahead:
                return
            for handle, end in self._tasks.wait(list(flying)) if flying else ():
                chunk = flying.pop(handle)
                if isinstance(end, Done):
                    results.update(enumerate(end.results, chunk.first))
                    self._learn_chunk_size(end)
                    continue
                chunk.deaths += 1
                chunk.shortest_try_s = min(chunk.shortest_try_s, time.monotonic() - chunk.sent_at)
                if chunk.deaths == MOST_DEATHS:
                    results[chunk.first] = failure(self._reason_to_give_up(chunk, end))
                else:  # One at a time, so that a job that kills its worker takes no other with it.
                    retries += (replace(chunk, first=at, jobs=[job]) for at, job in enumerate(chunk.jobs, chunk.first))

    def _chunks(self, jobs: Iterator[Any]) -> Iterator[_Chunk]:
        """A round of chunks at a time, one for each worker, so that a short batch is shared out evenly."""
        position = 0
        while True:
            workers, _ = self._tasks.capacity()
            if not (round_of_jobs := list(islice(jobs, workers * self._chunk_jobs))):
                return
            size = math.ceil(len(round_of_jobs) / workers)
            for start in range(0, len(round_of_jobs), size):
                yield _Chunk(position + start, round_of_jobs[start : start + size])
            position += len(round_of_jobs)

    def _learn_chunk_size(self, end: Done) -> None:
        self._recent.append((len(end.results), end.seconds))
        jobs, seconds = map(sum, zip(*self._recent, strict=True))
        self._chunk_jobs = max(1, min(MOST_CHUNK_JOBS, round(CHUNK_S * jobs / max(seconds, 1e-9))))

    def _reason_to_give_up(self, chunk: _Chunk, end: Died) -> str:
        """Compiled code cannot be interrupted, so a worker that runs past the time limit ends itself."""
        if chunk.shortest_try_s > self._time_limit_s:
            return overdue(self._time_limit_s)
        return f"its worker died {MOST_DEATHS} times: {end.cause}"


def overdue(time_limit_s: float) -> str:
    return f"timed out: it ran past the time limit of {time_limit_s:g} s (pair_timeout_s)"
