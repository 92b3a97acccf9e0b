"""Changes to the disk that an interruption cannot leave half made."""

import contextlib
import os
import shutil
import stat
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpuenv.errors import GpuenvError


def extended(path: Path) -> Path:
    """The spelling that lifts Windows' limit of 260 characters. Never give it to a child."""
    text = os.path.abspath(path)
    if sys.platform == "win32" and not text.startswith("\\\\?\\"):
        text = "\\\\?\\UNC" + text[1:] if text.startswith("\\\\") else "\\\\?\\" + text
    return Path(text)


def rename(source: Path, destination: Path) -> None:
    # Virus scanners hold new files open on Windows, for up to several seconds.
    waits = [0.01 * 2**step for step in range(10)] if sys.platform == "win32" else []
    for wait in waits:
        try:
            os.replace(source, destination)
        except PermissionError:
            if destination.is_dir():
                raise
            time.sleep(wait)
        else:
            return
    os.replace(source, destination)


def replace_files(contents: Mapping[Path, bytes]) -> None:
    """Replace each file atomically, and none unless all could be written."""
    staged: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            real = path.resolve()  # a file that is a symlink stays one
            staged[real] = _aside(real)
            with staged[real].open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if real.exists():
                shutil.copymode(real, staged[real])
                if sys.platform != "win32":  # root must not take a user's file over
                    with contextlib.suppress(PermissionError):
                        os.chown(staged[real], real.stat().st_uid, real.stat().st_gid)
        for path, temporary in staged.items():
            rename(temporary, path)
    except OSError as error:
        raise GpuenvError(f"cannot write {path}: {error.strerror}") from error
    finally:
        for temporary in staged.values():
            with contextlib.suppress(OSError):
                temporary.unlink()


@contextlib.contextmanager
def staging(destination: Path) -> Iterator[Path]:
    """An empty folder beside `destination`, so on its file system, to fill and `publish`."""
    folder = _aside(destination)
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        _remove_tree(folder)


def publish(folder: Path, destination: Path) -> None:
    try:
        rename(folder, destination)
    except OSError:
        # The name stands for the content, so losing the race to it is a success.
        if not destination.is_dir():
            raise


def discard(folder: Path) -> None:
    """Delete by renaming first, so that an interruption leaves nothing that looks whole."""
    trash = _aside(folder)
    with contextlib.suppress(FileNotFoundError):
        rename(folder, trash)
    _remove_tree(trash)


def remove_abandoned(destination: Path) -> None:
    """Remove what killed processes staged. The caller must hold `destination`'s lock."""
    for folder in destination.parent.glob(f".{destination.name}.*"):
        discard(folder)


def _aside(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.urandom(4).hex()}")


def _remove_tree(folder: Path) -> None:
    if sys.platform == "win32":
        # Windows does not delete read-only files.
        for path in folder.rglob("*"):
            with contextlib.suppress(OSError):
                path.chmod(stat.S_IWRITE)
    shutil.rmtree(folder, ignore_errors=True)
