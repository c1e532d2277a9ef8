"""Polls the local sources of a live server's sets, and syncs those that changed."""

import logging
import subprocess
import threading
import time
from collections import deque

from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.settings import DOCMCP_COMMAND, Settings
from docmcp_lab.core.storage.files import write_atomically
from docmcp_lab.core.storage.store_reader import StoreReader
from docmcp_lab.core.storage.trust import Trust, warn_once

POLL_SECONDS = 1.5
# The maximum share of the time that is spent scanning a large tree.
_MAX_DUTY_CYCLE = 0.02
_MAX_POLL_SECONDS = 30


def watch_local_sources(store: StoreReader, settings: Settings, stopped: threading.Event) -> None:
    """Sync each local set when its files change, also if that happened while no server ran."""
    last_signatures: dict[str, object] = {}
    interval = POLL_SECONDS
    # The shortest recent scan sets the interval: a cold cache or a suspend says nothing of the tree's size.
    scan_seconds = deque([0.0], maxlen=3)
    while not stopped.wait(interval):
        started = time.monotonic()
        try:
            signatures = _compute_signatures(store)
            scan_seconds.append(time.monotonic() - started)
            interval = min(max(POLL_SECONDS, min(scan_seconds) / _MAX_DUTY_CYCLE), _MAX_POLL_SECONDS)
            for name, signature in signatures.items():
                if last_signatures.get(name) != signature:
                    last_signatures[name] = signature
                    _run_sync(settings, name, compute_digest(signature))
        except Exception:
            logging.getLogger(__name__).exception("Could not scan the sources. Retrying in 60 seconds.")
            interval = 60


def _compute_signatures(store: StoreReader) -> dict[str, object]:
    from docmcp_lab.sources.readers import compute_watch_signature
    from docmcp_lab.sources.source import Source

    trust, signatures = Trust(store.directory), {}
    for doc_set in store.list_sets():
        source = Source.from_data(doc_set.source, store.directory)
        if source.is_local and trust.is_approved("source", doc_set.source):
            signatures[doc_set.name] = compute_watch_signature(source)
        elif source.is_local:
            warn_once(trust.format_notice(f"edits to {doc_set.name} are not picked up"))
    return signatures


def _run_sync(settings: Settings, name: str, state: str) -> None:
    """A subprocess leaves the server's search latency and memory unaffected."""
    # Every session of a client starts a server, which skips a state that an earlier one has synced.
    state_file = settings.lab / "watched" / name
    if state_file.is_file() and state_file.read_bytes() == state.encode():
        return
    options = {"lab": settings.lab, "models": settings.models, "device": settings.device}
    flags = [f"--{flag}={value}" for flag, value in options.items()]
    command = [*DOCMCP_COMMAND, *flags, f"--batch-size={settings.batch_size}", "sync", name]
    process = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if process.returncode:
        cause = process.stderr.strip().rpartition("\n")[2]
        logging.getLogger(__name__).warning("Edits to %s were not picked up. %s", name, cause)
    else:
        write_atomically(state_file, state)
