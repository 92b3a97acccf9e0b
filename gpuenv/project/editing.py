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
    text = _text(project, options.target)
    for spelling in texts:
        name, wish = _requirement(spelling, project)
        # Parsed anew for each edit: tomlkit's views of a table do not survive a change to it.
        file = document.parse_editable(text, project.manifest.path)
        owner: _Table = file["target"][options.target] if options.target else file
        if "components" not in owner:
            owner["components"] = tomlkit.inline_table() if options.target else tomlkit.table()
        with _keeping_layout(owner, "components") as components:
            _merge(components, name, wish, names_version=wish.version != "*" or "*" in spelling)
        for target, table in _component_tables(file).items():
            if target and not options.target and name in table:
                reporter.warning(f"target `{target}` has its own `{name}`, and keeps it")
        text = file.as_string()
    return _apply(project, text, options, reporter)


def remove(
    project: Project, names: list[str], options: Options, reporter: Reporter
) -> list[Change]:
    text, path = _text(project, options.target), project.manifest.path
    tables = _component_tables(document.parse_editable(text, path))
    listed = {
        target: list(table) for target, table in tables.items() if options.target in (None, target)
    }
    for name in dict.fromkeys(names):
        targets = [target for target in listed if name in listed[target]]
        if not targets:
            where = f"target `{options.target}`" if options.target else MANIFEST
            known = (other for others in listed.values() for other in others)
            raise GpuenvError(f"{where} does not list `{name}`", suggestion(name, known))
        for target in targets:
            text = _without(document.parse_editable(text, path), target, name)
    return _apply(project, text, options, reporter)


def _text(project: Project, target: str | None) -> str:
    manifest = project.manifest
    if target and not manifest.declares_targets:
        raise GpuenvError(
            f"{MANIFEST} declares no targets, so all share `[components]`",
            f"leave `--target` out, or write a `[target.{target}]` with its `platform`",
        )
    if target and target not in manifest.requests:
        raise GpuenvError(f"there is no target `{target}`", suggestion(target, manifest.requests))
    text = document.read_text(manifest.path)
    return text + "\n" if text[-1:] not in "\n" else text


def _requirement(text: str, project: Project) -> Requirement:
    try:
        requirement = parse_requirement(text)
    except ValueError as error:
        raise GpuenvError(*str(error).split("\n")) from error
    if requirement.name not in project.catalogue:
        hint = project.catalogue.correction(requirement.name)
        raise GpuenvError(f"there is no component `{requirement.name}`", hint)
    return requirement


def _component_tables(file: tomlkit.TOMLDocument) -> dict[str | None, _Table]:
    """By target; the shared table has none."""
    owners = [(None, file), *file.get("target", {}).items()]
    return {target: owner["components"] for target, owner in owners if "components" in owner}


@contextlib.contextmanager
def _keeping_layout(owner: _Table, key: str) -> Iterator[_Table]:
    table = owner[key]
    # Comments at a table's end head what follows, and tomlkit would add a key below them.
    body = table.value.body if isinstance(table, tomlkit.items.Table) else []
    keys = [index + 1 for index, (name, _) in enumerate(body) if name is not None]
    blanks = [i for i, (_, item) in enumerate(body) if isinstance(item, tomlkit.items.Whitespace)]
    end = keys[-1] if keys else min(blanks, default=len(body))
    tail, body[end:] = body[end:], []
    yield table
    body += tail
    if isinstance(table, tomlkit.items.InlineTable) and "\n" not in table.as_string():
        owner[key] = document.inline(table.unwrap())  # tomlkit leaves the spaces uneven


def _merge(table: _Table, name: str, wish: Constraint, *, names_version: bool) -> None:
    """What the command does not mention stays as it is written, and no part is taken away."""
    old = table.get(name)
    if old is None:
        table[name] = document.inline(wish.as_written())
        return
    entry: _Table = old if isinstance(old, MutableMapping) else {"version": str(old)}
    if names_version:
        entry["version"] = wish.version
    if wish.variant:
        entry["variant"] = wish.variant
    for part in wish.parts or ():
        if part not in entry.setdefault("parts", ["default"]):
            entry["parts"].append(part)
    if entry is not old:
        table[name] = document.inline(entry if len(entry) > 1 else entry["version"])


def _without(file: tomlkit.TOMLDocument, target: str | None, name: str) -> str:
    table = _component_tables(file)[target]
    entry = table[name]
    if not isinstance(entry, tomlkit.items.Table) or entry.is_super_table():
        del table[name]
        return file.as_string()
    # A section owns the comments up to the next header, so only its keys and its header go.
    for key in list(entry):
        del entry[key]
    entry.trivia.comment = "#\0"  # no manifest holds this character
    return "".join(line for line in file.as_string().splitlines(keepends=True) if "\0" not in line)


def _apply(project: Project, text: str, options: Options, reporter: Reporter) -> list[Change]:
    edited = dataclasses.replace(project, manifest=parse_manifest(text, project.manifest.path))
    lock = None if options.frozen else current_lock(edited, options, reporter)
    save(edited, lock, text)
    return changes(project.lock, lock) if lock else []
