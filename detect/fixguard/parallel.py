"""Independent jobs on this machine's cores, or on a Dask cluster. Results keep their order."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, TypeVar

from fixguard.errors import FixguardError, require

Item = TypeVar("Item")
Result = TypeVar("Result")

CONNECT_S = 10
# About what starting processes takes: less work than this is over sooner without them.
START_S = 0.5


@dataclass
class Workers:
    """`jobs` is the most processes to use here; None is one for each core."""

    jobs: int | None = 1
    client: Any = None  # Dask's.
    _started: bool = False

    def map(
        self, function: Callable[[Item], Result], items: Iterable[Item], count: int | None = None
    ) -> Iterator[Result]:
        """`function` must be importable where it runs, and any path that it is given absolute.

        Given their `count`, the items are made only as they are needed.
        """
        if count is None:
            items = list(items)
            count = len(items)
        waiting = iter(items)
        # The base install has no joblib.
        alone = self.jobs == 1 or not find_spec("joblib")
        began_s, done = time.monotonic(), 0
        while done < count and self.client is None:
            spent_s = time.monotonic() - began_s
            left_s = spent_s / max(done, 1) * (count - done)
            worthwhile = spent_s > START_S / 2 and left_s > 4 * START_S
            if not alone and count - done > 1 and (self._started or worthwhile):
                break
            yield function(next(waiting))
            done += 1
        if done < count:
            self._started = True
            yield from self._spread(function, waiting)

    def _spread(
        self, function: Callable[[Item], Result], items: Iterator[Item]
    ) -> Iterator[Result]:
        from concurrent.futures import BrokenExecutor, CancelledError  # Slow for a short scan.

        joblib = require("joblib", "cluster", "--cluster")
        lost: tuple[type[BaseException], ...] = (BrokenExecutor, CancelledError)
        if self.client is None:
            backend = {"backend": "loky", "inner_max_num_threads": 1}
        else:
            backend = {"backend": "dask", "client": self.client}
            lost += (require("distributed", "cluster", "--cluster").KilledWorker,)
        with joblib.parallel_config(**backend):
            parallel = joblib.Parallel(n_jobs=self.jobs or -1, return_as="generator")
        try:
            yield from parallel(joblib.delayed(function)(item) for item in items)
        except lost as error:
            raise FixguardError(
                "a worker was lost; if memory ran out, try fewer --jobs: "
                + str(error).partition("\n")[0]
            ) from error


@contextmanager
def workers(cluster: str | None = None, jobs: int | None = None) -> Iterator[Workers]:
    """`cluster` is the address of a Dask scheduler whose workers see the same files as we do."""
    if cluster is None:
        yield Workers(jobs)
        return
    distributed = require("distributed", "cluster", "--cluster")
    try:
        client = distributed.Client(cluster, timeout=CONNECT_S)
    except (OSError, ValueError) as error:
        raise FixguardError(f"no Dask scheduler answers at {cluster}: {error}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=CONNECT_S)
        except TimeoutError as error:
            raise FixguardError(f"the Dask scheduler at {cluster} has no workers") from error
        found = client.run(lambda: find_spec("fixguard") is not None)
        if lacking := [name for name in found if not found[name]]:
            raise FixguardError(f"fixguard is not installed on the worker {lacking[0]}")
        yield Workers(None, client)
