"""Interrupt add, sync, tune, export and a label save. All must be wholly old or new, and a rerun must finish.

python benchmarks/faults.py kills [--kills 200] [--seed 0]
unshare --map-root-user --mount python benchmarks/faults.py full-disk
"""

import argparse
import gc
import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from faults_scenario import (
    OPERATIONS,
    add_set,
    create_template,
    export_server,
    read_state,
    save_label,
    sync_sets,
    tune_pipeline,
)
from tqdm import tqdm

from docmcp_lab.core.errors import DiskFullError

Operation = Callable[[Path], None]
# An export starts a server, which makes it several times as slow as the others.
SCHEDULE = (
    add_set,
    sync_sets,
    tune_pipeline,
    export_server,
    save_label,
    add_set,
    sync_sets,
    tune_pipeline,
    save_label,
)
FILE_EVENTS = ("open", "os.rename", "os.remove", "os.mkdir", "os.rmdir", "sqlite3.connect")
FREE_KILOBYTES = (0, 32, 72, 120, 200)
MAX_TRIES = 100


class RecoveryChecker:
    def __init__(self, temporary_directory: Path) -> None:
        self.template = create_template(temporary_directory)
        gc.collect()  # Closes the template's databases.
        self._directories = (temporary_directory / str(number) for number in itertools.count())
        self.old = read_state(self.copy_template())
        self.new = {}
        for operation in OPERATIONS:
            operation(directory := self.copy_template())
            self.new[operation] = read_state(directory)
            assert self.new[operation] != self.old, f"{operation.__name__} changed nothing"
        self.outcomes: Counter[tuple[str, str]] = Counter()

    def copy_template(self, directory: Path | None = None) -> Path:
        return shutil.copytree(self.template, directory or next(self._directories))

    def check_recovery(self, operation: Operation, directory: Path) -> None:
        actual_state = read_state(directory)
        outcome = (
            "old" if actual_state == self.old else "new" if actual_state == self.new[operation] else "MIXED"
        )
        operation(directory)
        self.outcomes[
            operation.__name__, outcome if read_state(directory) == self.new[operation] else "STUCK"
        ] += 1
        gc.collect()
        shutil.rmtree(directory)

    def report_outcomes(self) -> bool:
        for (name, outcome), count in sorted(self.outcomes.items()):
            print(f"{name:14} {outcome:6} {count:4}")
        return all(outcome in ("old", "new") for _, outcome in self.outcomes)


def run_forked(
    operation: Operation, directory: Path, *, seconds: float = 0, step: int = 0
) -> tuple[int, float] | None:
    """Run `operation` in a child that is killed after `seconds` of CPU time or before file operation `step`.

    Returns None if it was killed, else its file operation count and CPU time.
    """
    reader, writer = os.pipe()
    if not (child := os.fork()):
        steps = itertools.count(1)

        def kill_at_step(event: str, arguments: tuple) -> None:
            # Not the copying of an export's own code, which would receive most of the kills.
            if event in FILE_EVENTS and not str(arguments[0]).endswith(".py") and next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        try:
            started = time.process_time()
            sys.addaudithook(kill_at_step)
            # Nothing handles this timer's signal, so it also ends the process in the middle of native code.
            signal.setitimer(signal.ITIMER_PROF, seconds)
            operation(directory)
            signal.setitimer(signal.ITIMER_PROF, 0)
            os.write(writer, f"{next(steps) - 1} {time.process_time() - started}".encode())
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writer)
    exit_code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    with os.fdopen(reader) as pipe:
        if exit_code in (-signal.SIGKILL, -signal.SIGPROF):
            return None
        count, cpu_seconds = pipe.read().split()
    return int(count), float(cpu_seconds)


def inject_kills(checker: RecoveryChecker, temporary_directory: Path, options: argparse.Namespace) -> None:
    rng = random.Random(options.seed)
    lengths = {operation: run_forked(operation, checker.copy_template()) for operation in OPERATIONS}
    for number, operation in zip(range(options.kills), itertools.cycle(SCHEDULE)):
        steps, seconds = lengths[operation]
        # Retry if the operation finishes before its kill point.
        for _ in range(MAX_TRIES):
            kill_point = (
                {"seconds": rng.uniform(0, seconds)} if number % 2 else {"step": rng.randint(1, steps)}
            )
            if not run_forked(operation, directory := checker.copy_template(), **kill_point):
                break
            shutil.rmtree(directory)
        else:
            sys.exit(f"{operation.__name__} outlived {MAX_TRIES} tries to kill it, the last at {kill_point}.")
        checker.check_recovery(operation, directory)


def inject_full_disk(
    checker: RecoveryChecker, temporary_directory: Path, options: argparse.Namespace
) -> None:
    (disk := temporary_directory / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "small", disk], check=True)
    try:
        for operation in OPERATIONS:
            # An export fails at each of these alike, so two are enough.
            for free in FREE_KILOBYTES[::4] if operation is export_server else FREE_KILOBYTES:
                directory = checker.copy_template(disk / f"{operation.__name__}-{free}")
                (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - free * 1024))
                try:
                    operation(directory)
                    assert free, f"{operation.__name__} claims to have written to a full disk"
                except DiskFullError:
                    pass
                (disk / "filler").unlink()
                checker.check_recovery(operation, directory)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


if __name__ == "__main__":
    faults = {"kills": inject_kills, "full-disk": inject_full_disk}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("faults", nargs="+", choices=faults)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    # tqdm's own lock is shared with forked children: one killed while holding it would block us for ever.
    tqdm.set_lock(threading.RLock())
    tqdm.monitor_interval = 0  # Nor may its thread hold the lock at a fork.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root:
        tempfile.tempdir = root  # A killed process leaves its own temporary directories behind.
        checker = RecoveryChecker(Path(root))
        gc.freeze()  # Keeps the collections above cheap.
        for name in arguments.faults:
            faults[name](checker, Path(root), arguments)
    sys.exit(
        0 if checker.report_outcomes() else "Something was left neither old nor new, or did not recover."
    )
