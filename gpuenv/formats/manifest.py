"""gpuenv.toml: what a project wants, on which kinds of machine."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from gpuenv.formats import document
from gpuenv.formats.names import (
    DEFAULT_PLATFORMS,
    Architecture,
    Backend,
    Dotted,
    Name,
    Platform,
    Text,
)
from gpuenv.formats.schema import Key, Record, convert, mistake
from gpuenv.formats.variables import Env
from gpuenv.formats.versions import Constraint, Requirement


class _Machine(Record, frozen=True, kw_only=True):
    platform: Platform
    backend: Backend | None = None
    gpus: tuple[Architecture, ...] = ()
    driver: Dotted | None = None
    glibc: Dotted | None = None


class Request(_Machine, frozen=True, kw_only=True):
    """All that the resolution of one target depends on. The lock records it."""

    components: dict[Name, Constraint] = {}

    def requirements(self) -> list[Requirement]:
        return [Requirement(*item) for item in sorted(self.components.items())]


class _TargetTable(_Machine, frozen=True, kw_only=True):
    components: dict[Name, str | Constraint] = {}
    env: Env = {}


class _ManifestFile(Record, frozen=True, kw_only=True):
    format: Literal[1] = 1
    recipes: tuple[Text, ...] = ()
    components: dict[Name, str | Constraint] = {}
    env: Env = {}
    target: dict[Name, _TargetTable] = {}


@dataclass(frozen=True)
class Manifest:
    path: Path
    recipe_folders: tuple[Path, ...]
    requests: dict[str, Request]  # by target, in the manifest's order
    declares_targets: bool
    env: Env
    target_env: dict[str, Env]
    keys: dict[str, Key]  # where each component is named, for messages


def read_manifest(path: Path) -> Manifest:
    return parse_manifest(document.read_text(path), path)


def parse_manifest(text: str, path: Path) -> Manifest:
    data = document.parse_hand_written(text, path)
    document.check_format(data, "format", path)
    _check_header(data, path)
    file = convert(data, _ManifestFile, path)
    keys: dict[str, Key] = {}

    def constraints(table: dict[str, str | Constraint], *key: str) -> dict[str, Constraint]:
        result = {}
        for name, wish in table.items():
            keys.setdefault(name, (*key, name))
            try:
                result[name] = (
                    Constraint(version=wish) if isinstance(wish, str) else wish
                ).normal()
            except ValueError as error:
                raise mistake(path, (*key, name), *str(error).split("\n")) from error
        return result

    shared = constraints(file.components, "components")
    tables = file.target or {name: _TargetTable(platform=name) for name in DEFAULT_PLATFORMS}
    requests = {
        name: Request(
            platform=table.platform,
            backend=table.backend,
            gpus=tuple(sorted(set(table.gpus))),
            driver=table.driver,
            glibc=table.glibc,
            components=shared | constraints(table.components, "target", name, "components"),
        )
        for name, table in tables.items()
    }
    return Manifest(
        path=path,
        recipe_folders=tuple(path.parent / name.replace("\\", "/") for name in file.recipes),
        requests=requests,
        declares_targets=bool(file.target),
        env=file.env,
        target_env={name: table.env for name, table in tables.items()},
        keys=keys,
    )


def _check_header(data: dict[str, Any], path: Path) -> None:
    """Catch the two ways of putting a line on the wrong side of `[components]`."""
    for name, value in data.items():
        is_version = isinstance(value, str | float) and str(value)[:1] in tuple("0123456789*<>=~")
        if is_version and name not in _ManifestFile.__struct_fields__:
            raise mistake(path, (name,), "unknown key", "a component goes below `[components]`")
    components = data.get("components")
    if isinstance(components, dict) and isinstance(components.get("recipes"), list):
        hint = "move the line to the top of the file, above `[components]`"
        raise mistake(path, ("components", "recipes"), "this is not a component", hint)
