"""Process-wide configuration: start-up time, memory, OpenMP and proxies."""

import atexit
import gc
import ipaddress
import os
import sys
from urllib.parse import urlsplit


def raise_gc_threshold() -> None:
    """At the default threshold, scanning newly imported modules takes a sixth of a server's start-up."""
    gc.set_threshold(50_000)


def skip_final_collection(*retained_objects: object) -> None:
    """Freeing memory at exit takes a fifth of `docmcp search`. `retained_objects` are never finalized."""

    def freeze_objects() -> None:
        if "torch" in sys.modules:  # Its triton would report every frozen object as a leak.
            return
        # Only a collection frees a reference cycle, and collections skip frozen objects.
        cycle = [*retained_objects]
        cycle.append(cycle)
        gc.freeze()

    atexit.register(freeze_objects)


def release_free_memory() -> None:
    """Parsing a tokenizer's file frees as much memory as it keeps, which glibc holds until this call."""
    import ctypes

    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def avoid_openmp_conflict() -> None:
    """On macOS, FAISS and torch each bundle libomp, and two copies crash as soon as one starts a thread.

    Call before importing either. Their matrix products use Accelerate there, which has its own threads.
    """
    if sys.platform == "darwin":
        os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")
        os.environ.setdefault("OMP_NUM_THREADS", "1")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def bypass_proxy_if_local(url: str) -> None:
    """Add the host of `url` to `no_proxy` if it is this machine. Call before creating an HTTP client.

    Every HTTP library reads that variable, and none exempts loopback addresses by default.
    """
    from urllib.request import getproxies_environment

    host, proxies = urlsplit(url).hostname or "", getproxies_environment()
    exempt_hosts = proxies.pop("no", "").replace(",", " ").split()
    is_local = is_loopback(host) or host == "0.0.0.0" or host.endswith(".localhost")
    if proxies and is_local and not {host, "*"}.intersection(exempt_hosts):
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join([*exempt_hosts, host])
