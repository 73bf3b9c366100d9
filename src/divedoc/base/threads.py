"""Share work between the calling thread and a pool of helpers."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache

_FIRST_PROCESS = os.getpid()
_thread = threading.local()


@cache
def _pool(_process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork inherits no threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="divedoc")


def share[Job](jobs: Iterable[Job], worker: Callable[[Iterator[Job]], None], threads: int) -> None:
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
        outer = getattr(_thread, "active", 1)
        _thread.active = outer * threads
        try:
            worker(draw())
        finally:
            _thread.active = outer
            queue.clear()  # After an error or Ctrl-C, the others finish only the job in hand.

    helpers = []
    with suppress(RuntimeError):  # No thread can be had, as while the interpreter exits: the caller does it all.
        for _ in range(min(threads, len(queue)) - 1):
            helpers.append(_pool(os.getpid()).submit(work))
    try:
        work()
    finally:
        # A helper that has not begun is not waited for, so a busy pool never holds up a call, nested or not.
        errors = [helper.exception() for helper in helpers if not helper.cancel()]
    for error in filter(None, errors):
        raise error


def active_threads() -> int:
    """How many threads, including this one, share the work that it is doing."""
    return getattr(_thread, "active", 1)


def for_each[Job](jobs: Iterable[Job], do: Callable[[Job], None], threads: int) -> None:
    def worker(drawn: Iterator[Job]) -> None:
        for job in drawn:
            do(job)

    share(jobs, worker, threads)


def prefetched[Job, Result](jobs: Iterable[Job], do: Callable[[Job], Result]) -> Generator[tuple[Job, Future[Result]]]:
    """Each job with its future, in order. A helper thread does the next job while the caller works on this one."""
    started: deque[tuple[Job, Future[Result]]] = deque()
    with ThreadPoolExecutor(1, thread_name_prefix="divedoc-prefetch") as helper:
        for job in jobs:
            started.append((job, helper.submit(do, job)))
            if len(started) > 1:
                yield started.popleft()
            wait([started[0][1]])  # Making the next job may open the very image that this one is reading.
        yield from started


def spans(stop: int, step: int, start: int = 0) -> list[tuple[int, int]]:
    """
    >>> spans(5, 2)
    [(0, 2), (2, 4), (4, 5)]
    """
    step = max(1, step)
    return [(first, min(first + step, stop)) for first in range(start, stop, step)]


def hold_across_forks(lock: threading.Lock | threading.RLock) -> None:
    """Make a fork wait for the lock. The child would never see another thread release it."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def fork_safe[Result](work: Callable[[], Result]) -> Result:
    """Run torch's arithmetic. A forked child's main thread would wait for helpers that it has not inherited."""
    if os.getpid() == _FIRST_PROCESS:
        return work()
    return _pool(os.getpid()).submit(work).result()
