"""Commands that write the manifest and the lock."""

import dataclasses
from typing import TYPE_CHECKING

import click

from gpuenv.cli.options import Call, command, completer, dry_run_option
from gpuenv.cli.output import show_json

if TYPE_CHECKING:
    from gpuenv.project.locking import Change

locked_names = completer(
    lambda project: (
        sorted({c.name for t in project.lock.target for c in t.component}) if project.lock else []
    )
)


def _template_names(_context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    from gpuenv.formats.catalogue import templates

    return [name for name in templates() if name.startswith(start)]


@command()
@click.option(
    "--template", metavar="NAME", shell_complete=_template_names, help="Copy a reference stack."
)
def init(call: Call, template: str | None) -> None:
    """Start a project: write gpuenv.toml and gpuenv.lock."""
    from gpuenv.project import editing

    _show_changes(call, editing.init(template, call.options, call.terminal))


@command()
@click.argument(
    "components",
    metavar="COMPONENT...",
    nargs=-1,
    required=True,
    shell_complete=completer(lambda project: project.catalogue.names()),
)
def add(call: Call, components: tuple[str, ...]) -> None:
    """Add components to the manifest, and lock.

    Write each as `cuda`, `cuda=12.4`, `"cuda>=12.4,<13"` or `"cuda[cudart,nvrtc]=12.4"`.
    """
    from gpuenv.project import editing

    _show_changes(call, editing.add(call.project(), list(components), call.options, call.terminal))


@command()
@click.argument(
    "names",
    metavar="NAME...",
    nargs=-1,
    required=True,
    shell_complete=completer(lambda project: project.manifest.keys),
)
def remove(call: Call, names: tuple[str, ...]) -> None:
    """Remove components from the manifest, and lock."""
    from gpuenv.project import editing

    _show_changes(call, editing.remove(call.project(), list(names), call.options, call.terminal))


@command()
@click.argument("names", metavar="[NAME...]", nargs=-1, shell_complete=locked_names)
@click.option("--check", is_flag=True, help="Write nothing, and fail if the lock is out of date.")
@click.option("--upgrade", is_flag=True, help="Move the components named, or all, to the newest.")
@dry_run_option
def lock(call: Call, names: tuple[str, ...], check: bool, upgrade: bool, dry_run: bool) -> None:
    """Resolve the manifest into gpuenv.lock, offline.

    What is already locked stays for as long as it fits.
    """
    from gpuenv.project import locking

    options = dataclasses.replace(call.options, locked=call.options.locked or check)
    if names and not upgrade:
        raise click.UsageError("Names go with `--upgrade`.")
    if upgrade + options.locked + options.frozen > 1:
        raise click.UsageError("Give only one of `--upgrade`, `--check` and `--frozen`.")
    project = call.project()
    wanted = locking.upgrade_of(project, names, options.target) if upgrade else None
    try:
        new = locking.current_lock(project, options, call.terminal, wanted)
    except locking.StaleLockError as error:
        if call.json:
            show_json({"changes": [], "stale": error.reasons})
        raise
    if not dry_run:
        locking.save(project, new)
    _show_changes(call, locking.changes(project.lock, new))
    if new == project.lock:
        call.terminal.notice("gpuenv.lock is up to date")
    else:
        verb = "Would write" if dry_run else "Wrote"
        call.terminal.notice(f"{verb} gpuenv.lock for {', '.join(new.by_name())}")


def _show_changes(call: Call, changes: "list[Change]") -> None:
    if call.json:
        rows = [
            {"target": c.target, "name": c.name}
            | {"old": c.old and c.old.label, "new": c.new and c.new.label}
            for c in changes
        ]
        show_json({"changes": rows, "stale": []})
        return
    targets: dict[str, list[str]] = {}
    for change in sorted(changes, key=lambda change: change.name):
        targets.setdefault(_describe(change), []).append(change.target)
    if not call.terminal.quiet:
        for line, names in targets.items():
            click.echo(f"{line} ({', '.join(names)})")


def _describe(change: "Change") -> str:
    old, new = change.old, change.new
    if not old or not new:
        return f"+ {new}" if new else f"- {old}"
    if old.label != new.label:
        return f"~ {old} -> {new.label}"
    parts = [f"+{part}" for part in new.parts if part not in old.parts]
    parts += [f"-{part}" for part in old.parts if part not in new.parts]
    return f"~ {new}: {' '.join(parts) or 'its recipe changed'}"
