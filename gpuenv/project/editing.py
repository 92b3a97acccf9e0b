"""`init`, `add` and `remove`: change the manifest and the lock together, or not at all."""

import contextlib
import dataclasses
from collections.abc import Iterator, MutableMapping
from pathlib import Path
from typing import Any

import tomlkit
import tomlkit.items

from gpuenv.errors import GpuenvError
from gpuenv.formats import document
from gpuenv.formats.catalogue import Catalogue, templates
from gpuenv.formats.lockfile import read_lock
from gpuenv.formats.manifest import parse_manifest
from gpuenv.formats.schema import suggestion
from gpuenv.formats.versions import Constraint, Requirement, parse_requirement
from gpuenv.launch.location import LOCK, MANIFEST
from gpuenv.project.locking import Change, changes, current_lock, save
from gpuenv.project.options import Options
from gpuenv.project.state import Project
from gpuenv.reporter import Reporter

_Table = MutableMapping[str, Any]

_EMPTY = """\
# `gpuenv search` lists the components, and `gpuenv add cuda=12.9` adds one.
[components]
"""


def init(template: str | None, options: Options, reporter: Reporter) -> list[Change]:
    root = Path(options.project or ".").resolve()
    for name in (MANIFEST, LOCK):
        if (root / name).exists():
            raise GpuenvError(
                f"{root / name} already exists",
                "`gpuenv add` changes a project; or delete the file",
            )
    text, lock = _EMPTY, None
    if template is not None:
        if template not in templates():
            raise GpuenvError(
                f"there is no template `{template}`", suggestion(template, templates())
            )
        text = document.read_text(templates()[template] / MANIFEST)
        lock = read_lock(templates()[template] / LOCK)
    project = Project(root, parse_manifest(text, root / MANIFEST), Catalogue(), None, {})
    lock = lock or current_lock(project, Options(), reporter)
    root.mkdir(parents=True, exist_ok=True)
    save(project, lock, text)
    reporter.notice(f"Wrote {MANIFEST} and {LOCK}")
    return changes(None, lock)


def add(project: Project, texts: list[str], options: Options, reporter: Reporter) -> list[Change]:
    file = _editable(project, options.target)
    owner: _Table = file["target"][options.target] if options.target else file
    for text in texts:
        name, wish = _requirement(text, project)
        if "components" not in owner:
            owner["components"] = tomlkit.inline_table() if options.target else tomlkit.table()
        with _keeping_layout(owner, "components") as components:
            _merge(components, name, wish)
        for target, table in _component_tables(file):
            if target and not options.target and name in table:
                reporter.warning(f"target `{target}` has its own `{name}`, and keeps it")
    return _apply(project, file, options, reporter)


def remove(
    project: Project, names: list[str], options: Options, reporter: Reporter
) -> list[Change]:
    file = _editable(project, options.target)
    tables = [table for name, table in _component_tables(file) if options.target in (None, name)]
    for name in dict.fromkeys(names):
        if not any(name in table for table in tables):
            where = f"target `{options.target}`" if options.target else MANIFEST
            known = (other for table in tables for other in table)
            raise GpuenvError(f"{where} does not list `{name}`", suggestion(name, known))
        for table in tables:
            if name in table:
                del table[name]
    return _apply(project, file, options, reporter)


def _editable(project: Project, target: str | None) -> tomlkit.TOMLDocument:
    manifest = project.manifest
    if target and not manifest.declares_targets:
        raise GpuenvError(
            f"{MANIFEST} declares no targets, so all share `[components]`",
            f"leave `--target` out, or write a `[target.{target}]` with its `platform`",
        )
    if target and target not in manifest.requests:
        raise GpuenvError(f"there is no target `{target}`", suggestion(target, manifest.requests))
    text = document.read_text(manifest.path)
    return document.parse_editable(text.rstrip("\n") + "\n" if text else "", manifest.path)


def _requirement(text: str, project: Project) -> Requirement:
    try:
        requirement = parse_requirement(text)
    except ValueError as error:
        raise GpuenvError(*str(error).split("\n")) from error
    if requirement.name not in project.catalogue:
        hint = suggestion(requirement.name, project.catalogue.names())
        raise GpuenvError(f"there is no component `{requirement.name}`", hint)
    return requirement


def _component_tables(file: tomlkit.TOMLDocument) -> Iterator[tuple[str | None, _Table]]:
    for target, owner in [(None, file), *file.get("target", {}).items()]:
        if "components" in owner:
            yield target, owner["components"]


@contextlib.contextmanager
def _keeping_layout(owner: _Table, key: str) -> Iterator[_Table]:
    table = owner[key]
    # A comment after a blank line heads what follows, and tomlkit would add a key below it.
    body = table.value.body if isinstance(table, tomlkit.items.Table) else []
    end = start = len(body)
    while start and body[start - 1][0] is None:
        start -= 1
        if isinstance(body[start][1], tomlkit.items.Whitespace):
            end = start
    tail, body[end:] = body[end:], []
    yield table
    body += tail
    if isinstance(table, tomlkit.items.InlineTable) and "\n" not in table.as_string():
        owner[key] = document.inline(table.unwrap())  # tomlkit leaves the spaces uneven


def _merge(table: _Table, name: str, wish: Constraint) -> None:
    """What the command does not mention stays as it is written."""
    written = wish.as_written()
    said = {"version": written} if isinstance(written, str) else written
    old = table.get(name)
    if old is not None and wish.version == "*":
        del said["version"]
    if isinstance(old, MutableMapping):
        for key, value in said.items():
            old[key] = document.inline(value)
    elif said:
        merged = {"version": str(old)} | said
        table[name] = document.inline(merged if len(merged) > 1 else merged["version"])


def _apply(
    project: Project, file: tomlkit.TOMLDocument, options: Options, reporter: Reporter
) -> list[Change]:
    text = file.as_string()
    edited = dataclasses.replace(project, manifest=parse_manifest(text, project.manifest.path))
    lock = None if options.frozen else current_lock(edited, options, reporter)
    save(edited, lock, text)
    return changes(project.lock, lock) if lock else []
