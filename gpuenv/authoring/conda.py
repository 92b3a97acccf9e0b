"""Artifacts from conda-forge: some packages, and all that they need at run time."""

import asyncio
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

import rattler
from rattler.exceptions import InvalidMatchSpecError, SolverError

from gpuenv.errors import GpuenvError
from gpuenv.formats.artifact import Artifact, Source
from gpuenv.formats.names import Platform, is_windows, numbers
from gpuenv.formats.recipe import Pin
from gpuenv.store import settings
from gpuenv.store.archive import zstd
from gpuenv.store.client import Client

_CHANNEL = "conda-forge"
_SUBDIRS: dict[Platform, str] = {
    "linux-x86_64": "linux-64",
    "linux-aarch64": "linux-aarch64",
    "windows-x86_64": "win-64",
}
# The oldest systems that a closure should run on: glibc 2.28 is RHEL 8's.
_LINUX = {"__unix": "0", "__linux": "4.18", "__glibc": "2.28"}
_WINDOWS = {"__win": "10"}
# A package that is only needed must not put its tools and headers before the host's.
_NOT_AT_RUN_TIME = ("bin", "include", "lib/*.a", "lib/cmake", "lib/pkgconfig", "sbin")


def pin_closure(
    client: Client, pin: Pin, platform: Platform, supplied: Iterable[Artifact]
) -> list[Artifact]:
    """`supplied` come from required components. The closure must fit them, and omits them."""
    files = {source.file for item in supplied for source in item.sources if source.conda}
    builds = [re.sub(r"\.(conda|tar\.bz2)$", "", str(file)).rsplit("-", 2) for file in files]
    records = _solve(client, pin, platform, [f"{name} =={v} {build}" for name, v, build in builds])
    named = {re.split(r"[^\w.-]", spec)[0] for spec in pin.conda}
    artifacts = []
    for record in sorted(records, key=lambda record: record.file_name):
        if record.file_name in files:
            continue
        if not record.sha256:
            raise GpuenvError(f"{_CHANNEL} lists no SHA-256 for {record.file_name}")
        floors = re.findall(r"__glibc\s*>=([\d.]+)", " ".join(record.depends))
        is_named = record.name.normalized in named
        artifacts.append(
            Artifact(
                platform=platform,
                part=pin.part,
                sha256=record.sha256.hex(),
                size=record.size,
                glibc=max(floors, key=numbers, default=None),
                sources=(Source(conda=_CHANNEL, subdir=record.subdir, file=record.file_name),),
                layout=pin.layout if is_named else {},
                exclude=() if is_named else _NOT_AT_RUN_TIME,
            )
        )
    return artifacts


def _solve(
    client: Client, pin: Pin, platform: Platform, constraints: list[str]
) -> list[rattler.RepoDataRecord]:
    virtual = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in (_WINDOWS if is_windows(platform) else _LINUX).items()
    ]
    # The listings come through gpuenv's client, so that its mirror and proxy settings hold.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        listings = []
        try:
            for subdir in (_SUBDIRS[platform], "noarch"):
                page = client.page(f"{settings.conda_channel(_CHANNEL)}{subdir}/repodata.json.zst")
                path = Path(folder, f"{subdir}.json")
                path.write_bytes(zstd.decompress(page.content))
                listings.append(rattler.SparseRepoData(rattler.Channel(_CHANNEL), subdir, path))
            return asyncio.run(
                rattler.solve_with_sparse_repodata(
                    [rattler.MatchSpec(spec) for spec in pin.conda],
                    listings,
                    virtual_packages=virtual,
                    constraints=[rattler.MatchSpec(spec) for spec in constraints],
                )
            )
        except (SolverError, InvalidMatchSpecError, zstd.ZstdError) as error:
            raise GpuenvError(
                f"cannot pin {', '.join(pin.conda)} for {platform}\n{error}".strip(),
                "`platforms` in the release says which platforms to pin",
            ) from error
