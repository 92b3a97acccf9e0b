"""A recipe: the releases of one component, as pure data."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec

from gpuenv.formats import document
from gpuenv.formats.artifact import Artifact, Layout
from gpuenv.formats.names import (
    NAME,
    PLATFORMS,
    Backend,
    InnerPath,
    Name,
    Platform,
    is_windows,
)
from gpuenv.formats.schema import Record, convert, mistake, suggestion
from gpuenv.formats.traits import HostCheck, Traits, combine
from gpuenv.formats.versions import parse_requirement, parse_version

Status = Literal["run", "pinned"]


class Pin(Record, frozen=True, kw_only=True):
    """Where `recipe pin` finds a release's artifacts. Locking never reads it."""

    pypi: str | None = None
    conda: tuple[str, ...] = ()
    part: Name | None = None
    layout: Layout = {}

    def __post_init__(self) -> None:
        if bool(self.pypi) == bool(self.conda):
            raise ValueError("a pin has either `pypi` or `conda`")


class _Layer(Traits, frozen=True, kw_only=True):
    linux: Traits | None = None
    windows: Traits | None = None

    def on(self, platform: Platform) -> list[Traits]:
        extra = self.windows if is_windows(platform) else self.linux
        return [self, extra] if extra else [self]


class _PartTable(_Layer, frozen=True, kw_only=True):
    includes: tuple[Name, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(t and (t.provides or t.conflicts) for t in (self, self.linux, self.windows)):
            raise ValueError("`provides` and `conflicts` belong to the release, not to a part")


class _SharedTable(_Layer, frozen=True, kw_only=True):
    """The keys that `[defaults]` can give to every release."""

    license: str | None = None
    origin: str | None = None
    tested: tuple[Platform, ...] | None = None
    channel: Name | None = None
    backends: tuple[Backend, ...] | None = None
    platforms: tuple[Platform, ...] | None = None
    host: HostCheck | None = None
    priority: int | None = None
    layout: Layout | None = None
    exclude: tuple[InnerPath, ...] = ()
    parts: dict[Name, _PartTable] = {}


class _ReleaseTable(_SharedTable, frozen=True, kw_only=True):
    version: str
    variant: Name | None = None
    pin: tuple[Pin, ...] = ()
    artifact: tuple[Artifact, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        parse_version(self.version)
        version, plus, variant = self.version.partition("+")
        if plus:
            raise ValueError(
                f'`{self.version}` names a variant\nwrite `version = "{version}"` and '
                f'`variant = "{variant}"`'
            )
        if not re.fullmatch(NAME, self.version):
            raise ValueError(f"the version `{self.version}` has spaces or other stray characters")


class _RecipeFile(Record, frozen=True, kw_only=True):
    format: Literal[1] = 1
    name: Name
    description: str | None = None
    license: str | None = None
    defaults: _SharedTable = msgspec.field(default_factory=_SharedTable)
    release: tuple[_ReleaseTable, ...]


@dataclass(frozen=True, eq=False)
class Release:
    """A version and variant of a component, with its recipe's defaults filled in."""

    name: str
    version: str
    variant: str | None
    description: str | None
    license: str | None
    origin: str | None
    tested: tuple[Platform, ...]
    channel: str
    backends: tuple[Backend, ...]
    platforms: tuple[Platform, ...]
    host: HostCheck | None
    priority: int
    artifacts: tuple[Artifact, ...]
    pins: tuple[Pin, ...]
    stated_platforms: tuple[Platform, ...]  # the key `platforms`, which artifacts overrule
    from_project: bool
    tables: tuple[_SharedTable, ...]

    def __str__(self) -> str:
        return f"{self.name} {self.label}"

    @property
    def label(self) -> str:
        return self.version + (f"+{self.variant}" if self.variant else "")

    @functools.cached_property
    def parts(self) -> dict[str, set[str]]:
        """Each part, with those that it includes directly."""
        parts: dict[str, set[str]] = {item.part: set() for item in self.artifacts if item.part}
        if not self.artifacts or any(not item.part for item in self.artifacts):
            parts.setdefault("default", set())
        for table in self.tables:
            for name, part in table.parts.items():
                # Defaults may describe a part that only other releases have.
                if name in parts or part.includes or table is self.tables[-1]:
                    parts.setdefault(name, set()).update(part.includes)
        return parts

    def status(self, platform: Platform) -> Status:
        return "run" if platform in self.tested else "pinned"

    def expand(self, parts: Iterable[str]) -> list[str]:
        """These parts and all that they include."""
        found, pending = set(), list(parts)
        while pending:
            if (part := pending.pop()) not in found:
                found.add(part)
                pending.extend(self.parts.get(part, ()))
        return sorted(found)

    def traits(self, platform: Platform, parts: Iterable[str] = ()) -> Traits:
        layers: list[_Layer] = list(self.tables)
        for part in self.expand(parts):
            layers += [table.parts[part] for table in self.tables if part in table.parts]
        return combine(traits for layer in layers for traits in layer.on(platform))

    def artifacts_of(self, platform: Platform, parts: Iterable[str]) -> list[Artifact]:
        wanted = {None, *self.expand(parts)}
        return [a for a in self.artifacts if a.platform == platform and a.part in wanted]


def parse_recipe(data: dict[str, Any], path: Path, *, from_project: bool) -> list[Release]:
    document.check_format(data, "format", path)
    file = convert(data, _RecipeFile, path)
    releases = [_release(file, table, from_project) for table in file.release]
    seen = set()
    for index, release in enumerate(releases):
        identity = (parse_version(release.version), release.variant)
        if identity in seen:
            hint = "put its artifacts under one `[[release]]`, or give each a `variant`"
            raise mistake(path, ("release", index), f"{release} is given twice", hint)
        seen.add(identity)
        if fault := _fault(release):
            raise mistake(path, ("release", index), *fault)
    return releases


def _release(file: _RecipeFile, table: _ReleaseTable, from_project: bool) -> Release:
    def setting(name: str) -> Any:
        own = getattr(table, name)
        return getattr(file.defaults, name) if own is None else own

    artifacts = tuple(
        msgspec.structs.replace(
            artifact,
            sha256=artifact.sha256.lower(),
            gpus=tuple(sorted(artifact.gpus)),
            layout=dict(sorted((artifact.layout or setting("layout") or {}).items())),
            exclude=tuple(sorted({*file.defaults.exclude, *table.exclude, *artifact.exclude})),
        )
        for artifact in table.artifact
    )
    if artifacts or table.pin:
        platforms = {artifact.platform for artifact in artifacts}
    else:
        platforms = set(setting("platforms") or PLATFORMS)
    unstable = parse_version(table.version).is_prerelease
    return Release(
        name=file.name,
        version=table.version,
        variant=table.variant,
        description=file.description,
        license=setting("license") or file.license,
        origin=setting("origin"),
        tested=setting("tested") or (),
        channel=setting("channel") or ("preview" if unstable else "stable"),
        backends=setting("backends") or (),
        platforms=tuple(sorted(platforms)),
        host=setting("host"),
        priority=setting("priority") or 0,
        artifacts=artifacts,
        pins=table.pin,
        stated_platforms=setting("platforms") or (),
        from_project=from_project,
        tables=(file.defaults, table),
    )


def _fault(release: Release) -> tuple[str, str] | None:
    if release.host and release.artifacts:
        return "it has both `host` and artifacts", "make the host's copy a variant of its own"
    if release.artifacts or not release.pins:
        for name, includes in release.parts.items():
            for missing in sorted(includes - release.parts.keys()):
                problem = f"the part `{name}` includes `{missing}`, which the release lacks"
                return problem, suggestion(missing, release.parts)
    for platform in release.platforms:
        traits = release.traits(platform, release.parts)
        if any(parse_requirement(text).name == release.name for text in traits.requires):
            return "it requires itself", "to bring in another part, use `parts.NAME.includes`"
        if not (release.artifacts or release.host or traits != Traits()):
            return f"{release} is empty", "add a `[[release.artifact]]` below it"
    return None
