"""Which releases can answer a requirement on one target, and why the others cannot."""

from dataclasses import dataclass, field
from typing import NamedTuple

from gpuenv.formats.catalogue import Catalogue
from gpuenv.formats.manifest import Request
from gpuenv.formats.names import Backend, numbers
from gpuenv.formats.recipe import Release
from gpuenv.formats.traits import Conflict
from gpuenv.formats.versions import Requirement, parse_requirement, parse_version


@dataclass(frozen=True)
class Upgrade:
    names: frozenset[str]  # none means every component
    target: str | None  # None means every target


@dataclass(frozen=True)
class Preference:
    """What the previous lock makes the resolver lean towards."""

    labels: dict[str, str] = field(default_factory=dict)  # the locked release of each component
    providers: frozenset[str] = frozenset()  # components that may go on providing a capability
    upgrades: frozenset[str] = frozenset()  # components that get the first choice


class Obstacle(NamedTuple):
    kind: str  # the key of the manifest that could remove it
    text: str  # continues a sentence about a release


def parts_asked(requirement: Requirement, request: Request) -> tuple[str, ...]:
    """Naming no part means the default, unless the manifest has named the parts itself."""
    wish = request.components.get(requirement.name)
    return requirement.constraint.parts or (wish.parts if wish else None) or ("default",)


class Candidates:
    """The catalogue as one target sees it. Answers are remembered, as the solver repeats itself."""

    def __init__(
        self, catalogue: Catalogue, request: Request, backend: Backend, preference: Preference
    ) -> None:
        self.catalogue = catalogue
        self.request = request
        self.backend = backend
        self.preference = preference
        self._options: dict[str, list[Release]] = {}
        self._matching: dict[Requirement, list[Release]] = {}
        self._usable: dict[Requirement, list[Release]] = {}
        self._requirements: dict[tuple[Release, tuple[str, ...]], list[Requirement]] = {}

    def options(self, name: str) -> list[Release]:
        """A component's releases, or a capability's providers, the preferred first."""
        if name not in self._options:
            self._options[name] = self._releases(name) or self._providers(name)
        return self._options[name]

    def matching(self, requirement: Requirement) -> list[Release]:
        """The options with the right version and variant, usable or not."""
        if requirement not in self._matching:
            name, wish = requirement
            if name in self.catalogue:
                found = [r for r in self.options(name) if wish.allows(r.version, r.variant)]
            else:
                provided = self.catalogue.providers(name, self.request.platform)
                found = [r for r in self.options(name) if wish.allows(provided[r])]
            self._matching[requirement] = found
        return self._matching[requirement]

    def usable(self, requirement: Requirement) -> list[Release]:
        if requirement not in self._usable:
            self._usable[requirement] = [
                release
                for release in self.matching(requirement)
                if self.obstacle(release, requirement) is None
            ]
        return self._usable[requirement]

    def parts(self, release: Release, requirement: Requirement) -> tuple[str, ...]:
        if requirement.name != release.name:  # a capability asks nothing more of its provider
            requirement = parse_requirement(release.name)
        return parts_asked(requirement, self.request)

    def requirements(self, release: Release, parts: tuple[str, ...] = ()) -> list[Requirement]:
        if (release, parts) not in self._requirements:
            texts = release.traits(self.request.platform, parts).requires
            self._requirements[release, parts] = [parse_requirement(text) for text in texts]
        return self._requirements[release, parts]

    def conflicts(self, release: Release) -> list[Conflict]:
        return release.traits(self.request.platform).conflict_list()

    def obstacle(self, release: Release, requirement: Requirement) -> Obstacle | None:
        request = self.request
        if request.platform not in release.platforms:
            return Obstacle("platform", f"has no build for {request.platform}")
        if release.backends and self.backend not in release.backends:
            backends = " or ".join(release.backends)
            return Obstacle("backend", f"is for the backend {backends}, not {self.backend}")
        if release.channel != "stable" and not self._admits(release, requirement):
            return Obstacle("channel", f"is a {release.channel} release")
        is_driver = release.host and release.host.probe == "driver"
        if is_driver and request.driver and numbers(release.version) > numbers(request.driver):
            return Obstacle("driver", f"is newer than the target's driver, {request.driver}")
        for part in (None, *release.expand(self.parts(release, requirement))):
            if obstacle := self._part_obstacle(release, part):
                return obstacle
        return None

    def _part_obstacle(self, release: Release, part: str | None) -> Obstacle | None:
        request = self.request
        if part and part not in release.parts:
            return Obstacle("parts", f"has no part `{part}`")
        everywhere = [artifact for artifact in release.artifacts if artifact.part == part]
        here = [artifact for artifact in everywhere if artifact.platform == request.platform]
        if part and everywhere and not here:
            return Obstacle("platform", f"has no `{part}` for {request.platform}")
        floor = max((artifact.glibc or "0" for artifact in here), key=numbers, default="0")
        if request.glibc and numbers(floor) > numbers(request.glibc):
            return Obstacle("glibc", f"needs glibc {floor}, and the target has {request.glibc}")
        specific = [artifact for artifact in here if artifact.gpus]
        for gpu in request.gpus:
            if specific and not any(artifact.serves((gpu,)) for artifact in specific):
                return Obstacle("gpus", f"has no files for {gpu}")
        return None

    def _admits(self, release: Release, requirement: Requirement) -> bool:
        wishes = [self.request.components.get(release.name)]
        if requirement.name == release.name:
            wishes.append(requirement.constraint)
        return any(
            wish and (wish.channel == "preview" or wish.names_exactly(release.version))
            for wish in wishes
        )

    def _releases(self, name: str) -> list[Release]:
        releases = self.catalogue.releases(name)
        if all(release.host for release in releases):
            # Such a release is a floor that the host must meet, so the lowest asks the least.
            return sorted(releases, key=lambda release: parse_version(release.version))
        return sorted(releases, key=lambda r: r.label != self.preference.labels.get(name))

    def _providers(self, capability: str) -> list[Release]:
        providers = self.catalogue.providers(capability, self.request.platform)
        names = sorted({release.name for release in providers})
        options = [r for name in names for r in self.options(name) if r in providers]
        # What the host already has comes before what would be downloaded unasked.
        return sorted(options, key=lambda r: (r.name not in self.preference.providers, not r.host))
