"""Which entries of a journal a process uses: those that a broken run left, and else new ones."""

import atexit
import logging
import os
import secrets
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from qdiff._fitting import attempt, on_failure
from qdiff.devices.ibm._journal import Entry, JobError, entries_in

logger = logging.getLogger("qdiff.ibm")
_runs: dict[tuple[int, Path], "Run"] = {}
_lock = threading.RLock()


class Run:
    """One process's use of one journal.

    Each entry names the run that has it. A run keeps the file ``run-ID.open`` until it finishes,
    and a lock for as long as it lives: so one whose file is there without a lock is broken. Its
    entries are free for the next run to claim, in their old order, as are those that name no run.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.id = folder, secrets.token_hex(8)
        folder.mkdir(parents=True, exist_ok=True)
        self._alive = FileLock(self._file(self.id, "lock"), thread_local=False)
        self._alive.acquire()
        self._file(self.id, "open").touch()
        self._taken: set[str] = set()
        self._released: set[str] = set()  # by an attempt that failed
        self._skipped: set[str] = set()  # by a checkpoint
        self._resumed: set[str] = set()
        self._has_failed = self._has_told = False

    @contextmanager
    def entries(self, digests: Sequence[str], had: set[Path]) -> Iterator[list[Entry]]:
        """The next entry for each job, for a device that has already ``had`` some.

        If the block fails, or the fit or the `ibm_options` block around it does, their entries are
        offered again, so that another attempt in the same process does not pay twice.
        """
        with attempt():
            with self._locked():
                entries = [self._claim(digest, had) for digest in digests]
                self._tell_of(entries)
            on_failure(partial(self._release, entries, had))
            yield entries
        with _lock:
            had.update(entry.path for entry in entries)
            if self._has_failed:  # the device goes on from its failure, and keeps what it had
                self._released -= {path.stem for path in had}
            self._has_failed = False

    def seed(self, digest: str) -> int:
        """A seed for the fit that ``digest`` stands for: a new one, unless that fit was broken."""
        with self._locked():
            # Version 0.2 knew a fit only by its turn.
            old = [Entry(self.folder, path.stem) for path in self.folder.glob("seed-*.json")]
            is_left = any(e.name.count("-") == 1 and self._is_free(e) for e in old)
            entry = self._claim("seed" if is_left else f"seed-{digest}", set())
            if "seed" not in entry.read():
                entry.update(seed=secrets.randbits(31))
        on_failure(partial(self._release, [entry], set()))
        return entry.read()["seed"]

    def end(self, *, is_broken: bool) -> None:
        """Let go of the journal. Unless the run is broken, what it has used is not used again."""
        if self.folder.exists() and not (is_broken or self._has_failed):
            with self._locked():
                for name in self._released:
                    Entry(self.folder, name).update(run=None)
                self._file(self.id, "open").unlink(missing_ok=True)
                self._forget_empty_runs()
        self._alive.release()
        self._file(self.id, "lock").unlink(missing_ok=True)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        with _lock, FileLock(self.folder / "journal.lock"):
            yield

    def _claim(self, digest: str, had: set[Path]) -> Entry:
        candidates = (Entry(self.folder, f"{digest}-{n}") for n in count())
        entry = next(each for each in candidates if each.path not in had and self._is_free(each))
        record = entry.read()
        if "seed" not in record and record.get("run") not in {None, self.id, *self._resumed}:
            self._take_over(record["run"], until=record["claimed"])
        entry.update(run=self.id, claimed=time.time())
        self._taken.add(entry.name)
        self._released.discard(entry.name)
        self._skipped.discard(entry.name)
        return entry

    def _is_free(self, entry: Entry) -> bool:
        if entry.name in self._taken:
            return entry.name in self._released or entry.name in self._skipped
        owner = entry.read().get("run")
        return owner is None or self._is_broken(owner)

    def _is_broken(self, run: str) -> bool:
        if not self._file(run, "open").exists():
            return False
        try:
            with FileLock(self._file(run, "lock"), timeout=0):
                return True
        except Timeout:
            return False

    def _take_over(self, run: str, until: float) -> None:
        """Take the earlier entries of a broken run too, or they would outlive its resumption."""
        self._resumed.add(run)
        for entry, record in _records(self.folder):
            if record.get("run") == run and record["claimed"] < until:
                entry.update(run=self.id)
                self._taken.add(entry.name)
                self._skipped.add(entry.name)

    def _forget_empty_runs(self) -> None:
        runs = {path.stem.removeprefix("run-") for path in self.folder.glob("run-*.open")}
        if broken := set(filter(self._is_broken, runs)):
            for run in broken - {record.get("run") for _, record in _records(self.folder)}:
                self._file(run, "open").unlink()
                self._file(run, "lock").unlink(missing_ok=True)

    def _tell_of(self, entries: list[Entry]) -> None:
        if not self._has_told and any(e.has_results or e.read().get("tag") for e in entries):
            self._has_told = True
            logger.warning(
                "Resuming a broken run: jobs that it sent are taken from %s, and not paid for "
                "again. To measure afresh instead, name another job_dir.",
                self.folder,
            )

    def _release(self, entries: list[Entry], had: set[Path]) -> None:
        with _lock:
            self._released |= {entry.name for entry in entries}
            self._released |= {path.stem for path in had if path.parent == self.folder}
            had -= {entry.path for entry in entries}
            self._has_failed, self._has_told = True, False

    def _file(self, run: str, kind: str) -> Path:
        return self.folder / f"run-{run}.{kind}"


def run_in(folder: Path) -> Run:
    """This process's run in the journal at ``folder``."""
    with _lock:
        key = os.getpid(), folder
        if key not in _runs:
            _runs[key] = Run(folder)
        return _runs[key]


def has_older_run(folder: Path) -> bool:
    """Whether the journal holds a job of version 0.2 or before that may yet be resumed."""
    for record in (record for _, record in _records(folder) if record.get("tag")):
        run = record.get("run")
        if "sent" not in record and (run is None or (folder / f"run-{run}.open").exists()):
            return True
    return False


def _records(folder: Path) -> Iterator[tuple[Entry, dict]]:
    for entry in entries_in(folder):
        with suppress(JobError):  # a damaged entry matters only to the run that needs it
            yield entry, entry.read()


def end_runs(*, is_broken: bool = False) -> None:
    """End this process's runs. Any later job begins a new one."""
    with _lock:
        for key in [key for key in _runs if key[0] == os.getpid()]:
            _runs.pop(key).end(is_broken=is_broken)


@atexit.register
def _at_exit() -> None:
    # Python keeps an uncaught exception there. At a prompt, it did not end the program.
    end_runs(is_broken=hasattr(sys, "last_value") and not hasattr(sys, "ps1"))
