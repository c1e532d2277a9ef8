"""Worker processes for work that the GIL would keep on one core.

They come from loky, which unlike multiprocessing does not run the user's script again in each worker.
"""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor
from functools import cached_property, partial
from itertools import batched, chain
from typing import Any

from docmcp_lab.core.errors import DocmcpError

# Starting workers takes about this long, so shorter work stays in this process.
MAX_SERIAL_SECONDS = 0.5
# The parent stores every result, and cannot keep up with more workers.
_MAX_WORKER_COUNT = 12
_SAFE_PATH_VARIABLE = "PYTHONSAFEPATH"


class ProcessPool:
    """Workers start on demand, and exit after `idle_timeout_seconds`. Only the parent handles Ctrl+C."""

    def __init__(self, worker_count: int, idle_timeout_seconds: float) -> None:
        self.worker_count = worker_count
        self._idle_timeout_seconds = idle_timeout_seconds
        if hasattr(os, "register_at_fork"):  # A forked process has the executor, but none of its threads.
            os.register_at_fork(after_in_child=self._discard_executor)

    @cached_property
    def executor(self) -> Any:
        from loky import ProcessPoolExecutor

        # Otherwise workers, and the resource trackers that start here, import from the current directory.
        previous_value = os.environ.get(_SAFE_PATH_VARIABLE, "")
        os.environ[_SAFE_PATH_VARIABLE] = "1"
        try:
            executor = ProcessPoolExecutor(
                self.worker_count,
                timeout=self._idle_timeout_seconds,
                initializer=_initialize_worker,
                initargs=(os.getpid(),),
                env={_SAFE_PATH_VARIABLE: "1"},
            )
            executor.submit(os.getpid)  # The last tracker starts with the first task.
        finally:
            os.environ[_SAFE_PATH_VARIABLE] = previous_value
        return executor

    def map[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> Generator[R]:
        """In order. A few items are submitted ahead, so the workers stay busy while the caller works."""
        try:
            # loky's own `map` would read all of `items` first.
            yield from Executor.map(self.executor, function, items, buffersize=2 * self.worker_count + 1)
        except KeyboardInterrupt:
            # Otherwise this process would wait for the running tasks when it exits.
            self.executor.shutdown(kill_workers=True)
            self._discard_executor()
            raise
        except BrokenExecutor as error:
            self._discard_executor()
            raise DocmcpError(
                "A worker process was killed, perhaps for lack of memory. Free some, and run this again."
            ) from error

    def _discard_executor(self) -> None:
        vars(self).pop("executor", None)


def _initialize_worker(parent_pid: int) -> None:
    def exit_with_parent() -> None:
        """If the parent is killed, a worker would wait forever to send its result."""
        while os.getppid() == parent_pid:
            time.sleep(1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # On Windows, a worker's parent may be the virtual environment's launcher.
    if os.name == "posix":
        threading.Thread(target=exit_with_parent, daemon=True).start()


_cpu_pool = ProcessPool(min(os.process_cpu_count() or 1, _MAX_WORKER_COUNT), idle_timeout_seconds=10)


def can_start_workers() -> bool:
    return threading.main_thread().is_alive() and not multiprocessing.current_process().daemon


def map_on_cores[T, R](function: Callable[[T], R], items: Iterable[T]) -> Generator[R]:
    """`map(function, items)` in this process, and on all cores once it has used `MAX_SERIAL_SECONDS`."""
    remaining_items, serial_seconds = iter(items), 0.0
    for item in remaining_items:
        start_time = time.thread_time()
        result = function(item)
        serial_seconds += time.thread_time() - start_time
        yield result
        if serial_seconds >= MAX_SERIAL_SECONDS and _cpu_pool.worker_count > 1 and can_start_workers():
            yield from _cpu_pool.map(function, remaining_items)


def map_in_batches[T, R](function: Callable[[T], R], items: Iterable[T], batch_size: int = 50) -> Iterator[R]:
    """As `map_on_cores`, for a `function` that takes too little time to repay one task per item."""
    return chain.from_iterable(map_on_cores(partial(_map_batch, function), batched(items, batch_size)))


def _map_batch[T, R](function: Callable[[T], R], batch: Iterable[T]) -> list[R]:
    return list(map(function, batch))
