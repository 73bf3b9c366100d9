"""Share work between threads that live for one call, so that there is no pool for a fork to break."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Job = TypeVar("Job")


def share(jobs: Iterable[Job], worker: Callable[[Iterator[Job]], None], threads: int) -> None:
    """Run `worker` on up to `threads` threads, the caller's among them. Each draws from the one queue of jobs."""
    queue = deque(jobs)

    def draw() -> Iterator[Job]:
        while True:
            try:
                job = queue.popleft()
            except IndexError:
                return
            yield job

    def work() -> None:
        try:
            worker(draw())
        finally:
            queue.clear()  # After an error or Ctrl-C, the others finish only the job in hand.

    helpers = min(threads, len(queue)) - 1
    if helpers < 1:
        work()
        return
    with ThreadPoolExecutor(helpers, thread_name_prefix="divedoc") as pool:
        futures = [pool.submit(work) for _ in range(helpers)]
        work()
        for future in futures:
            future.result()


def for_each(jobs: Iterable[Job], do: Callable[[Job], None], threads: int) -> None:
    def worker(drawn: Iterator[Job]) -> None:
        for job in drawn:
            do(job)

    share(jobs, worker, threads)


def spans(length: int, step: int) -> list[tuple[int, int]]:
    """
    >>> spans(5, 2)
    [(0, 2), (2, 4), (4, 5)]
    """
    step = max(1, step)
    return [(start, min(start + step, length)) for start in range(0, length, step)]
