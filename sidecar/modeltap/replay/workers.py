"""An ordered `map` over forked processes.

Each worker has one pipe and at most one item, which bounds memory and needs no thread.
`ProcessPoolExecutor` would hang if a worker were killed while it sends a result.
"""

import math
import os
import signal
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
lazy from multiprocessing import get_context
lazy from multiprocessing.connection import Connection

from modeltap.records.errors import InputError

MAX_DEFAULT_WORKERS = 8  # the monitor cannot consume the output of more
CGROUP_CPU_LIMIT = Path("/sys/fs/cgroup/cpu.max")  # "QUOTA PERIOD", or "max PERIOD"


def get_default_worker_count() -> int:
    count = min(os.process_cpu_count() or 1, MAX_DEFAULT_WORKERS)
    with suppress(OSError, ValueError):
        quota, period = map(int, CGROUP_CPU_LIMIT.read_text().split())
        count = min(count, math.ceil(quota / period))
    return count


def map_in_workers[T, R](
    function: Callable[[T], R], items: Iterable[T], worker_count: int
) -> Generator[tuple[T, R]]:
    """Yield each item with its result, in order. Closing the generator kills the workers."""
    with ExitStack() as stack:
        idle = [stack.enter_context(_run_worker(function)) for _ in range(worker_count)]
        busy: deque[tuple[Connection, T]] = deque()

        def receive_result() -> tuple[T, R]:
            connection, item = busy.popleft()
            idle.append(connection)
            with _translate_worker_exit():
                return item, connection.recv()

        for item in items:
            completed = None if idle else receive_result()
            busy.append((connection := idle.pop(), item))
            with _translate_worker_exit():
                connection.send(item)  # before the yield, so that the worker is not idle meanwhile
            if completed:
                yield completed
        while busy:
            yield receive_result()


@contextmanager
def _run_worker[T, R](function: Callable[[T], R]) -> Iterator[Connection]:
    context = get_context("fork")  # the worker inherits `function`, the imports and the hash seed
    parent_end, worker_end = context.Pipe()

    def serve_items() -> None:
        parent_end.close()  # so that the pipe ends if the parent is killed
        with suppress(EOFError, ConnectionError):
            while True:
                worker_end.send(function(worker_end.recv()))

    process = context.Process(target=serve_items, daemon=True)
    # Ctrl-C reaches the whole process group. The worker keeps it blocked: its parent stops it.
    signal_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        process.start()
    except OSError as error:
        raise InputError(f"cannot start a worker process: {error}; try --jobs 1") from None
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)
    worker_end.close()
    try:
        with parent_end:
            yield parent_end
    finally:
        process.kill()
        process.join()


@contextmanager
def _translate_worker_exit() -> Iterator[None]:
    try:
        yield
    except EOFError, OSError:
        raise InputError(
            "a worker process ended unexpectedly; if memory ran out, lower --jobs"
        ) from None
