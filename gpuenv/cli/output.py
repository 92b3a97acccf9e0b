"""Data goes to stdout and all else to stderr. Everything reads well without colour."""

import json
import os
import sys
import threading
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import click

from gpuenv.errors import GpuenvError

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID


def show_error(error: GpuenvError) -> None:
    _say(f"{_label('error', 'red')} {error.message}")
    for hint in error.hints:
        _say(f"{_label('hint', 'cyan')} {hint}")


def show_json(data: object) -> None:
    click.echo(json.dumps(data, indent=2))


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Nothing is cut or wrapped, so that a line can be searched and copied."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())


class Terminal:
    """The reporter for a person: progress bars on a terminal, and plain lines elsewhere."""

    def __init__(self, *, quiet: bool = False, verbose: bool = False) -> None:
        self.quiet, self._verbose = quiet, verbose
        self._draws = not quiet and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._lock = threading.RLock()
        self._bars: Progress | None = None
        self._tasks: dict[str, TaskID] = {}
        self._quarters: dict[str, int] = {}

    def notice(self, message: str) -> None:
        if not self.quiet:
            self._line(message)

    def warning(self, message: str) -> None:
        self._line(f"warning: {message}")

    def detail(self, message: str) -> None:
        if self._verbose:
            self._line(message)

    def progress(self, archive: str, done: int, total: int | None) -> None:
        with self._lock:
            if self._draws:
                self._bars = self._bars or _start_bars()
                if archive not in self._tasks:
                    self._tasks[archive] = self._bars.add_task(archive, total=total, completed=done)
                self._bars.update(self._tasks[archive], completed=done)
            elif total and total > 50e6 and 4 > done * 4 // total > self._quarters.get(archive, 0):
                self._quarters[archive] = done * 4 // total
                self.notice(f"{done * 100 // total}% of {archive}")

    def finished(self, archive: str) -> None:
        with self._lock:
            if self._bars and archive in self._tasks:
                self._bars.refresh()
                self._bars.remove_task(self._tasks.pop(archive))
                if not self._tasks:
                    self._bars.stop()
                    self._bars = None

    def close(self) -> None:
        """Give the terminal back, whatever other threads still report."""
        with self._lock:
            for archive in list(self._tasks):
                self.finished(archive)
            self._draws, self.quiet = False, True

    def _line(self, message: str) -> None:
        with self._lock:
            if self._bars:
                self._bars.console.out(message, highlight=False)
            else:
                _say(message)


def _start_bars() -> "Progress":
    from rich import progress
    from rich.console import Console
    from rich.table import Column

    name = Column(no_wrap=True, overflow="crop", ratio=3)
    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False, table_column=name),
        progress.BarColumn(None, table_column=Column(ratio=2)),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        expand=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bars.start()
    bars.console.show_cursor()  # a killed gpuenv could not bring it back
    return bars


def _label(word: str, colour: str) -> str:
    return f"{word}:" if os.environ.get("NO_COLOR") else click.style(f"{word}:", colour, bold=True)


def _say(line: str) -> None:
    click.echo(line, err=True)
