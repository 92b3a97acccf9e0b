"""Commands that show the lock and the catalogue. They write nothing."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import click

from gpuenv.cli.editing import locked_names
from gpuenv.cli.options import Call, command
from gpuenv.cli.output import show_json, show_table
from gpuenv.errors import GpuenvError
from gpuenv.reporter import size_text

if TYPE_CHECKING:
    from gpuenv.formats.artifact import Artifact
    from gpuenv.formats.lockfile import Component, Target
    from gpuenv.formats.recipe import Release


@command("list")
def list_(call: Call) -> None:
    """List the locked components of a target."""
    target = _target(call)
    if call.json:
        show_json(_target_json(target) | {"components": [*map(_component_json, target.component)]})
        return
    click.echo(f"Target {target.name} ({target.platform}, {target.backend})")
    show_table(
        ("Name", "Version", "Download", "Status", "Licence"),
        [
            (
                c.name,
                _version(c),
                _download(c.artifact),
                "host" if c.host else c.status,
                c.license or "-",
            )
            for c in target.component
        ],
    )
    for component in target.component:
        if component.parts:
            click.echo(f"Parts of {component.name}: {', '.join(component.parts)}")


@command()
def tree(call: Call) -> None:
    """Show what each locked component requires."""
    from gpuenv.resolve.graph import dependency_graph

    target = _target(call)
    roots = sorted(target.request.components)
    if call.json:
        components = [*map(_component_json, target.component)]
        show_json(_target_json(target) | {"roots": roots, "components": components})
        return
    graph = dependency_graph(target.component)
    shown: set[str] = set()

    def lines(names: list[str], indent: str) -> Iterator[str]:
        for name in names:
            component, last = graph.nodes[name]["component"], name == names[-1]
            parts = f"[{','.join(component.parts)}]" if component.parts else ""
            repeated = " (as above)" if name in shown and graph[name] else ""
            host = " (host)" if component.host else ""
            branch = "`-- " if last else "|-- "
            yield f"{indent}{branch}{name}{parts} {_version(component)}{host}{repeated}"
            if name not in shown:
                shown.add(name)
                yield from lines(list(graph[name]), indent + ("    " if last else "|   "))

    click.echo("\n".join([target.name, *lines(roots, "")]))


@command()
@click.argument("name", shell_complete=locked_names)
def why(call: Call, name: str) -> None:
    """Show who requires a component, back to the manifest."""
    from gpuenv.formats.schema import suggestion
    from gpuenv.resolve.graph import reasons

    target = _target(call)
    component = next((c for c in target.component if c.answers(name)), None)
    if component is None:
        hint = suggestion(name, target.by_name())
        raise GpuenvError(f"target `{target.name}` has no component `{name}`", hint)
    chains = reasons(target, component.name)
    if call.json:
        rows = [[{"by": by, "requires": wish} for by, wish in chain] for chain in chains]
        show_json(_target_json(target) | _component_json(component) | {"chains": rows})
        return
    click.echo(f"{name} {_version(component)}" if name == component.name else str(component))
    locked = target.by_name()
    for chain in chains:
        for depth, (by, wish) in enumerate(reversed(chain), 1):
            who = f"{locked[by]} requires" if by else "gpuenv.toml wants"
            click.echo(f"{'  ' * depth}{who} {wish}")


@command()
@click.argument("text", default="")
def search(call: Call, text: str) -> None:
    """Show the catalogue's components, or the releases of those that match."""
    from gpuenv.formats.catalogue import Catalogue
    from gpuenv.formats.schema import suggestion
    from gpuenv.launch.location import find_project

    in_project = call.options.project or find_project(None)
    catalogue = call.project().catalogue if in_project else Catalogue()
    word = text.lower()
    found = {
        name: releases
        for name in ([text] if text in catalogue else catalogue.names())
        if (releases := catalogue.releases(name))
        and any(
            word in f"{name} {r.description or ''} {' '.join(r.parts)}".lower() for r in releases
        )
    }
    if not found:
        raise GpuenvError(f"no component matches `{text}`", suggestion(text, catalogue.names()))
    if call.json:
        show_json({"releases": [_release_json(r) for releases in found.values() for r in releases]})
    elif not text:
        rows = [(name, new.label, new.description or "") for name, (new, *_) in found.items()]
        show_table(("Name", "Newest", "Description"), rows)
    else:
        for index, releases in enumerate(found.values()):
            click.echo("\n" * bool(index), nl=False)
            _show_releases(releases)


def _show_releases(releases: "list[Release]") -> None:
    newest = releases[0]
    click.echo(newest.name + (f": {newest.description}" if newest.description else ""))
    if licences := sorted({release.license for release in releases if release.license}):
        click.echo(f"Licence: {'; '.join(licences)}")
    if (parts := sorted({part for release in releases for part in release.parts})) != ["default"]:
        click.echo(f"Parts: {', '.join(parts)}")
    show_table(
        ("Version", "Platform", "Download", "Status"),
        [
            (
                release.label + ("" if release.channel == "stable" else f" ({release.channel})"),
                platform,
                _download(release.artifacts_of(platform, ["default"])),
                "host" if release.host else release.status(platform),
            )
            for release in releases
            for platform in release.platforms
        ],
    )


def _target(call: Call) -> "Target":
    from gpuenv.host import fit
    from gpuenv.host.facts import current_host
    from gpuenv.project.locking import current_lock

    project = call.project()
    lock = current_lock(project, call.options, call.terminal)
    if lock != project.lock:
        call.terminal.warning("gpuenv.lock is out of date; this is what `gpuenv lock` would write")
    if name := call.options.requested_target:
        return fit.named_target(lock, name)
    host = current_host()
    try:
        return fit.choose_target(lock, host)
    except GpuenvError:
        first = min(lock.target, key=lambda target: target.platform != host.platform)
        if len(lock.target) > 1:
            call.terminal.notice(f"Showing {first.name}; `--target` shows another target")
        return first


def _version(component: "Component") -> str:
    is_floor = component.host and component.host.probe == "driver"
    return f">={component.label}" if is_floor else component.label


def _size(artifacts: "Iterable[Artifact]") -> int | None:
    sizes = [artifact.size for artifact in artifacts]
    return None if None in sizes else sum(filter(None, sizes))


def _download(artifacts: "Iterable[Artifact]") -> str:
    size = _size(artifacts)
    return "unknown" if size is None else size_text(size) if size else "-"


def _target_json(target: "Target") -> dict[str, Any]:
    facts = {"platform": target.platform, "backend": target.backend, "environment": target.id}
    return {"target": target.name} | facts


def _shared_json(item: "Component | Release") -> dict[str, Any]:
    keys = ("name", "version", "variant", "channel", "license", "origin")
    return {key: getattr(item, key) for key in keys} | {"host": item.host is not None}


def _component_json(component: "Component") -> dict[str, Any]:
    return _shared_json(component) | {
        "id": component.id,
        "status": component.status,
        "parts": component.parts,
        "dependencies": component.dependencies,
        "size": _size(component.artifact),
    }


def _release_json(release: "Release") -> dict[str, Any]:
    return _shared_json(release) | {
        "description": release.description,
        "backends": release.backends,
        "parts": sorted(release.parts),
        "platforms": {
            name: {
                "size": _size(release.artifacts_of(name, ["default"])),
                "status": release.status(name),
            }
            for name in release.platforms
        },
    }
