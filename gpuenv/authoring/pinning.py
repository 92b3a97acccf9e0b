"""`recipe pin`: fill in the artifacts of the releases that say where to find them."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import tomlkit

from gpuenv import filesystem
from gpuenv.authoring.wheels import pin_wheels
from gpuenv.errors import GpuenvError
from gpuenv.formats import document
from gpuenv.formats.artifact import Artifact
from gpuenv.formats.catalogue import Catalogue, read_recipe
from gpuenv.formats.names import DEFAULT_PLATFORMS, Platform
from gpuenv.formats.recipe import Release, parse_recipe
from gpuenv.formats.schema import suggestion
from gpuenv.formats.versions import parse_requirement
from gpuenv.reporter import Reporter
from gpuenv.store.client import Client


def pin_recipe(path: Path, labels: list[str], reporter: Reporter) -> dict[str, list[Artifact]]:
    """Pin the releases named or, with none, those that have no artifacts yet."""
    releases = read_recipe(path)
    pinnable = {release.label: release for release in releases if release.pins}
    if not pinnable:
        raise GpuenvError(
            f"{path}: no release says where its artifacts are",
            'give one `pin = [{ pypi = "name==1.0" }]` or `pin = [{ conda = ["name=1.0"] }]`',
        )
    for label in labels:
        if label not in pinnable:
            raise GpuenvError(
                f"{path}: no release `{label}` has a `pin`", suggestion(label, pinnable)
            )
    chosen = labels or [label for label, release in pinnable.items() if not release.artifacts]

    file = document.parse_editable(document.read_text(path), path)
    catalogue = Catalogue([path.parent])
    pinned = {}
    with contextlib.closing(Client(threading.Event())) as client:
        for label in chosen:
            release = pinnable[label]
            reporter.notice(f"Pinning {release}")
            pinned[label] = [
                artifact
                for platform in release.stated_platforms or DEFAULT_PLATFORMS
                for artifact in _artifacts(client, release, platform, catalogue)
            ]
            if not pinned[label]:
                raise GpuenvError(f"the registry has nothing for {release} on these platforms")
            _write(file["release"][releases.index(release)], release, pinned[label])

    text = file.as_string().rstrip("\n") + "\n"
    parse_recipe(document.parse_hand_written(text, path), path, from_project=True)
    if pinned:
        filesystem.replace_files({path: document.saved_like(path, text)})
    return pinned


def _artifacts(
    client: Client, release: Release, platform: Platform, catalogue: Catalogue
) -> Iterator[Artifact]:
    for pin in release.pins:
        if pin.pypi:
            yield from pin_wheels(client, pin, platform)
        else:
            from gpuenv.authoring.conda import pin_closure  # rattler is slow to import

            yield from pin_closure(client, pin, platform, _supplied(release, platform, catalogue))


def _supplied(release: Release, platform: Platform, catalogue: Catalogue) -> list[Artifact]:
    """The artifacts of the newest releases that this one requires, directly or not."""
    found = [release]
    for current in found:
        for name, wish in map(parse_requirement, current.traits(platform).requires):
            allowed = [r for r in catalogue.releases(name) if wish.allows(r.version, r.variant)]
            found += [other for other in allowed[:1] if other not in found]
    return [item for other in found[1:] for item in other.artifacts_of(platform, other.parts)]


def _write(table: Any, release: Release, artifacts: list[Artifact]) -> None:
    if not release.origin:
        registries = sorted({"PyPI" if pin.pypi else "conda-forge" for pin in release.pins})
        table["origin"] = f"the listing of {' and '.join(registries)}"
    tables = tomlkit.aot()
    for artifact in artifacts:
        item = tomlkit.table()
        for key, value in msgspec.to_builtins(artifact).items():
            item[key] = document.inline(value)
        tables.append(item)
    tables[-1].add(tomlkit.nl())
    table["artifact"] = tables
