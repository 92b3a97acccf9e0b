"""The recipes that a project can use: gpuenv's, and its own on top."""

import functools
from collections.abc import Iterable
from pathlib import Path

import gpuenv
from gpuenv.errors import GpuenvError
from gpuenv.formats import document
from gpuenv.formats.names import Platform
from gpuenv.formats.recipe import Release, parse_recipe
from gpuenv.formats.schema import suggestion
from gpuenv.formats.versions import parse_capability, parse_version
from gpuenv.launch.location import MANIFEST, recipe_files


def shipped(name: str) -> Path:
    """`recipes` or `lockfiles`: inside the package in a wheel, beside it in a checkout."""
    package = Path(gpuenv.__file__).parent
    return package / name if (package / name).is_dir() else package.parent / name


def templates() -> dict[str, Path]:
    return {path.name: path for path in sorted(shipped("lockfiles").iterdir()) if path.is_dir()}


def read_recipe(path: Path) -> list[Release]:
    data = document.parse_hand_written(document.read_text(path), path)
    return parse_recipe(data, path, from_project=True)


class Catalogue:
    """Reads a shipped recipe only when it is asked for."""

    def __init__(self, project_folders: Iterable[Path] = ()) -> None:
        self._folders = tuple(dict.fromkeys(folder.resolve() for folder in project_folders))
        self._shipped = {path.stem: path for path in shipped("recipes").glob("*.toml")}
        self._releases: dict[str, list[Release]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._shipped or name in self.project

    def names(self) -> list[str]:
        return sorted({*self._shipped, *self.project})

    def correction(self, name: str) -> str:
        """A hint for a name that is no component."""
        for other in self.names():
            if any(name.lower() in release.parts for release in self.releases(other)):
                return f'it is a part: write `{other} = {{ parts = ["{name.lower()}"] }}`'
        return suggestion(name, self.names())

    def releases(self, name: str) -> list[Release]:
        """Newest first, and variants in their recipe's order."""
        if name not in self._releases:
            found = list(self.project.get(name, ()))
            if path := self._shipped.get(name):
                data = document.parse_generated(document.read_text(path), path)
                found += parse_recipe(data, path, from_project=False)
            unique: dict[object, Release] = {}
            for release in found:
                unique.setdefault((parse_version(release.version), release.variant), release)
            self._releases[name] = sorted(
                unique.values(), key=lambda release: parse_version(release.version), reverse=True
            )
        return self._releases[name]

    def providers(self, capability: str, platform: Platform) -> dict[Release, str | None]:
        """Each release that provides the capability, with the version that it provides."""
        return {
            release: version
            for name in self._provider_names
            for release in self.releases(name)
            for provided, version in map(parse_capability, release.traits(platform).provides)
            if provided == capability
        }

    @functools.cached_property
    def _provider_names(self) -> list[str]:
        # Looking for the word spares parsing the large recipes, which provide nothing.
        names = [name for name, path in self._shipped.items() if b"provides" in path.read_bytes()]
        return sorted({*names, *self.project})

    @functools.cached_property
    def project(self) -> dict[str, list[Release]]:
        """The releases of the project's own recipes."""
        for folder in self._folders:
            if not folder.is_dir():
                raise GpuenvError(
                    f"{MANIFEST}: recipes: there is no folder {folder}",
                    "correct the name; it is taken from the manifest's folder",
                )
        files: dict[Release, str] = {
            release: file
            for folder in self._folders
            for file in recipe_files(str(folder))
            for release in read_recipe(Path(file))
        }
        components = {*self._shipped, *(release.name for release in files)}
        seen: dict[object, str] = {}
        releases: dict[str, list[Release]] = {}
        for release, file in files.items():
            identity = (release.name, parse_version(release.version), release.variant)
            if (first := seen.setdefault(identity, file)) != file:
                raise GpuenvError(f"{file}: {release} is also in {first}", "keep one of the two")
            for platform in release.platforms:
                for name, _ in map(parse_capability, release.traits(platform).provides):
                    if name in components:
                        raise GpuenvError(
                            f"{file}: {release} provides `{name}`, which is a component",
                            f'`provides` names capabilities; to add a release, use name = "{name}"',
                        )
            releases.setdefault(release.name, []).append(release)
        return releases
