"""An ordered `map` over a Dask cluster."""

import logging
import operator
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import TYPE_CHECKING, Any

from docmcp_lab.core.errors import DocmcpError, InputError

if TYPE_CHECKING:
    from distributed import Client

type Cluster = Client | str | None
CONNECT_TIMEOUT_SECONDS = 10
WORKER_TIMEOUT_SECONDS = 60.0
_PREFETCH_PER_THREAD = 3


def map_on_cluster[T, R](
    cluster: Client | str, function: Callable[[T], R], items: Iterable[T]
) -> Generator[R]:
    """`map(function, items)` on a Dask client or scheduler address.

    `function` is sent to each worker once, so it may be large. Only a few items are prefetched. The tasks
    of a worker that dies are retried on another.
    """
    with _connect_client(cluster) as client:
        if not client.nthreads():
            logging.getLogger(__name__).warning("Waiting for a worker to join %s.", client.scheduler.address)
            client.wait_for_workers(1)
        _validate_installations(client)
        with warnings.catch_warnings():
            # Scattering, which Dask advises instead, loses the data along with the worker that holds it.
            warnings.filterwarnings("ignore", "Sending large graph")
            function_future = client.submit(_return_argument, function, pure=False)
        pending: deque[Any] = deque()
        for item in items:
            pending.append(client.submit(operator.call, function_future, item, pure=False))
            if len(pending) > _PREFETCH_PER_THREAD * sum(client.nthreads().values()):
                yield _get_result(client, pending.popleft())
        while pending:
            yield _get_result(client, pending.popleft())


def _validate_installations(client: Any) -> None:
    """The scheduler unpickles each task too, so it needs this package as much as the workers do."""

    # A nested function is pickled by value, so it runs where this package is missing.
    def is_installed() -> bool:
        from importlib.util import find_spec

        return find_spec("docmcp_lab") is not None

    results = {"the scheduler": client.run_on_scheduler(is_installed), **client.run(is_installed)}
    if missing := [name for name, installed in results.items() if not installed]:
        raise InputError(
            f"docmcp-lab is not installed on {', '.join(missing)}. Install it for the cluster's scheduler "
            "and for every worker."
        )


def _get_result(client: Any, future: Any) -> Any:
    from distributed import KilledWorker
    from distributed.exceptions import WorkerStartTimeoutError

    try:
        while not future.done():
            client.wait_for_workers(1, WORKER_TIMEOUT_SECONDS)
            with suppress(TimeoutError):
                future.exception(timeout=1)
        return future.result()
    except WorkerStartTimeoutError:
        raise DocmcpError(
            f"The cluster has had no worker for {WORKER_TIMEOUT_SECONDS:g} s. Check its workers' logs, "
            "and that they have docmcp-lab, then run this again: finished work is kept."
        ) from None
    except (KilledWorker, CancelledError) as error:
        raise DocmcpError(
            f"The cluster lost its scheduler, or every worker that took one task ({error}). Check its logs "
            "and its workers' memory, then run this again: finished work is kept."
        ) from None


def _return_argument[T](value: T) -> T:
    return value


def _connect_client(cluster: Client | str) -> AbstractContextManager[Any]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "A cluster needs Dask. Install it with `pip install 'docmcp-lab[cluster]'`."
        ) from None
    if isinstance(cluster, Client):
        return nullcontext(cluster)
    try:
        client: AbstractContextManager[Any] = Client(
            cluster, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False
        )
    except (OSError, TypeError, ValueError) as error:
        raise InputError(
            f"The cluster {cluster!r} cannot be reached ({error}). Give a Dask client, or the address of a "
            "running scheduler such as tcp://host:8786."
        ) from None
    return client
