"""Bring an artifact's bytes into its partial file, and prove that they are the locked ones."""

import hashlib
import itertools
import re
from concurrent.futures import CancelledError
from pathlib import Path

from gpuenv.errors import GpuenvError
from gpuenv.formats.artifact import Artifact
from gpuenv.reporter import Reporter
from gpuenv.store import archive, sources
from gpuenv.store.client import Client, TransientError, shown

# A file that is a little too long is read to its end, so that its hash can be shown.
_OVERSHOOT = 16 * 2**20

_KEPT = "what arrived is kept; run the command again to go on from there"
_NOT_USED = "the file was replaced at its source or on the way, or the recipe is wrong"


def download(client: Client, artifact: Artifact, partial: Path, reporter: Reporter) -> None:
    """On return, `partial` is the whole archive. On failure it is an incomplete one, or gone."""
    failures = []
    try:
        for source in artifact.sources:
            try:
                url = sources.address(client, source)
                reporter.detail(f"Fetching {shown(url)}")
                _Transfer(client, url, artifact, partial, reporter).run()
            except GpuenvError as error:
                failures.append(error)
            else:
                return
    finally:
        reporter.finished(artifact.filename)
        if not _length(partial):
            partial.unlink(missing_ok=True)

    lines = [f"  {line}" for error in failures for line in error.message.split("\n")]
    hints = dict.fromkeys(hint for error in failures for hint in error.hints)
    raise GpuenvError(
        "\n".join([f"cannot download {artifact.filename}", *lines]),
        *hints or ["check the network and the address, then run the command again"],
    )


class _Transfer:
    """One source's attempts at one partial file."""

    def __init__(
        self, client: Client, url: str, artifact: Artifact, partial: Path, reporter: Reporter
    ) -> None:
        self._client, self._url, self._reporter = client, url, reporter
        self._artifact, self._partial = artifact, partial
        self._total = artifact.size
        self._resumed = False

    def run(self) -> None:
        expected = self._artifact
        digest = self._complete()
        if digest != expected.sha256 and self._resumed:
            # The earlier bytes may be of another file, so this earns one clean attempt.
            self._partial.unlink()
            digest = self._complete()
        size = _length(self._partial)
        if digest == expected.sha256 and expected.size in (None, size):
            return

        hashes = f"  expected sha256 {expected.sha256}\n  received sha256 {digest}"
        is_short = digest != expected.sha256 and size < (expected.size or 0)
        if is_short and archive.may_be_cut_short(self._partial):
            short = f"{shown(self._url)} is incomplete: it ends at {size} of {expected.size} bytes"
            raise GpuenvError(f"{short}\n{hashes}", _KEPT)
        self._partial.unlink()
        if digest == expected.sha256:
            problem = f"it has the right hash but {size} bytes, not {expected.size}"
            raise GpuenvError(problem, "correct `size` in the recipe")
        sizes = f", and is short: {size} of {expected.size}" if is_short else ""
        raise GpuenvError(f"{shown(self._url)} has different bytes{sizes}\n{hashes}", _NOT_USED)

    def _complete(self) -> str:
        """Read to the end of what the source has, and return the hash."""
        try:
            self._client.retry(self._attempt, lambda: _length(self._partial))
        except TransientError as error:
            if not (size := _length(self._partial)):
                raise
            so_far = f"{size} of {self._total}" if self._total else str(size)
            message = f"the download is incomplete, at {so_far} bytes\n{error.message}"
            raise GpuenvError(message, _KEPT) from error
        with self._partial.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def _attempt(self) -> None:
        offset, size = _length(self._partial), self._artifact.size
        self._resumed = offset > 0
        if size and offset >= size:
            return
        with self._client.body(self._url, offset) as body:
            if body.start not in (0, offset):
                self._partial.unlink(missing_ok=True)
                raise TransientError(f"{shown(self._url)} sent another range than was asked for")
            self._total = size or body.total or self._total
            first = next(body.chunks, b"")
            # Before the file is opened: a login page must not cost what has already arrived.
            if body.start == 0 and re.match(rb"(\xef\xbb\xbf)?\s*<[!?a-zA-Z]", first):
                raise GpuenvError(
                    f"{shown(self._url)} sent a web page, not an archive; it may be a login page",
                    "open the address in a browser: the site, network or proxy may want a login",
                )
            done, self._resumed = body.start, body.start > 0
            with self._partial.open("ab" if done else "wb") as file:
                for chunk in itertools.chain([first], body.chunks):
                    if self._client.cancelled.is_set():
                        raise CancelledError
                    done += file.write(chunk)
                    file.flush()
                    self._reporter.progress(self._artifact.filename, done, self._total)
                    if size and done > size + _OVERSHOOT:
                        break
        if size and done > size + _OVERSHOOT:
            self._partial.unlink()
            longer = f"{shown(self._url)} has different bytes: far more than the locked {size}"
            raise GpuenvError(longer, _NOT_USED)
        if offset < done < (self._total or 0):
            raise TransientError(f"{shown(self._url)} ended early")


def _length(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
