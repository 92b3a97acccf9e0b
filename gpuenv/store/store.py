"""Get entries into the store. An entry appears by one rename, so it is whole or absent."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from concurrent import futures
from concurrent.futures import CancelledError
from pathlib import Path

import filelock

from gpuenv import filesystem
from gpuenv.errors import GpuenvError
from gpuenv.formats.artifact import Artifact
from gpuenv.reporter import Reporter, size_text
from gpuenv.store import settings
from gpuenv.store.entry import Entry, open_entry, unpack
from gpuenv.store.members import ArchiveError

_WORKERS = 6


class Store:
    def __init__(self, reporter: Reporter) -> None:
        self._root = filesystem.extended(settings.store_folder())
        self._reporter = reporter
        self._cancelled = threading.Event()

    def missing(self, artifacts: Iterable[Artifact]) -> list[Artifact]:
        """Those that must be downloaded, each once, the largest first."""
        unique = {artifact.sha256: artifact for artifact in artifacts}
        absent = [artifact for artifact in unique.values() if not self._open(artifact)]
        return sorted(absent, key=lambda artifact: -(artifact.size or 0))

    def entries(self, artifacts: list[Artifact], *, offline: bool) -> dict[str, Entry]:
        """The entry of each artifact by its SHA-256, downloading what is missing."""
        missing = self.missing(artifacts)
        if missing and offline:
            lines = [f"  {describe(item)}\n    sha256 {item.sha256}" for item in missing]
            raise GpuenvError(
                "\n".join(["the store lacks these archives, and gpuenv is offline", *lines]),
                "run `gpuenv sync` once with a network",
            )
        if missing:
            self._check_owner()
            self._add_all(missing)
        entries = {}
        for artifact in artifacts:
            if not (entry := self._open(artifact)):
                raise GpuenvError(
                    f"files of {artifact.filename} have vanished from the store",
                    "an antivirus may have removed them; look in its quarantine",
                )
            entries[artifact.sha256] = entry
        return entries

    def _add_all(self, artifacts: list[Artifact]) -> None:
        from gpuenv.store.client import Client
        from gpuenv.store.download import download

        def add(artifact: Artifact) -> None:
            with self._claim(artifact):
                if not self._open(artifact):  # another process may have been first
                    partial = self._root / "partial" / artifact.sha256
                    download(client, artifact, partial, self._reporter)
                    self._insert(artifact, partial)

        for name in ("entries", "partial", "locks"):
            (self._root / name).mkdir(parents=True, exist_ok=True)
        with contextlib.closing(Client(self._cancelled)) as client:
            pool = futures.ThreadPoolExecutor(_WORKERS)
            jobs = [pool.submit(add, artifact) for artifact in artifacts]
            try:
                pending = set(jobs)
                while pending:  # with a time limit, as Windows cannot interrupt an endless wait
                    done, pending = futures.wait(pending, 0.5, futures.FIRST_EXCEPTION)
                    for job in done:
                        job.result()
            finally:
                self._cancelled.set()
                pool.shutdown(wait=False, cancel_futures=True)
                # Time to tidy up; a worker that a silent server holds has nothing to tidy.
                futures.wait([job for job in jobs if not job.cancelled()], 3)

    def _insert(self, artifact: Artifact, verified: Path) -> None:
        folder = self._folder(artifact)
        filesystem.remove_abandoned(folder)
        if folder.exists():
            self._reporter.notice(f"Replacing {artifact.filename}, which is damaged in the store")
            filesystem.discard(folder)
        try:
            with filesystem.staging(folder) as staged:
                unpack(verified, staged, self._cancelled)
                filesystem.publish(staged, folder)
        except ArchiveError as error:
            verified.unlink()
            raise GpuenvError(
                f"cannot unpack {artifact.filename}: {error}",
                "it has the locked hash, so the recipe names an archive that cannot be used",
            ) from error
        verified.unlink()
        self._reporter.notice(f"Stored {artifact.filename}")

    @contextlib.contextmanager
    def _claim(self, artifact: Artifact) -> Iterator[None]:
        """Keep other processes off one artifact. The lock dies with its holder."""
        lock = filelock.FileLock(self._root / "locks" / artifact.sha256)
        waiting = False
        while True:
            if self._cancelled.is_set():
                raise CancelledError
            with contextlib.suppress(filelock.Timeout):
                lock.acquire(timeout=0.2)
                break
            if not waiting:
                self._reporter.notice(f"Waiting for another gpuenv to store {artifact.filename}")
                waiting = True
        try:
            yield
        except OSError as error:
            raise GpuenvError(
                f"cannot store {artifact.filename} in {settings.store_folder()}: {error.strerror}",
                "GPUENV_STORE moves the store",
            ) from error
        finally:
            lock.release()

    def _check_owner(self) -> None:
        """Files that root leaves in a user's store, as under sudo, would lock that user out."""
        if (
            sys.platform != "win32"
            and self._root.exists()
            and self._root.stat().st_uid != os.geteuid()
        ):
            raise GpuenvError(
                f"the store {self._root} belongs to another user",
                "set GPUENV_STORE to a folder of your own",
            )

    def _folder(self, artifact: Artifact) -> Path:
        return self._root / "entries" / artifact.sha256

    def _open(self, artifact: Artifact) -> Entry | None:
        return open_entry(self._folder(artifact))


def describe(artifact: Artifact) -> str:
    return artifact.filename + (f" ({size_text(artifact.size)})" if artifact.size else "")
