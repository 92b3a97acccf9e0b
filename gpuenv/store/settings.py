"""Settings of the machine and the user. None of them ever reaches a lock."""

import os
import re
from pathlib import Path

import platformdirs

from gpuenv.formats import document
from gpuenv.formats.schema import Record, convert


class _Configuration(Record, frozen=True, kw_only=True):
    pypi_index: str | None = None
    conda_mirror: str | None = None


def store_folder() -> Path:
    default = platformdirs.user_cache_path("gpuenv", appauthor=False) / "store"
    return Path(os.environ.get("GPUENV_STORE") or default).expanduser() / "v1"


def pypi_index() -> str:
    address = (
        os.environ.get("GPUENV_PYPI_INDEX")
        or _configuration().pypi_index
        or re.sub(r"^[\w-]+=", "", os.environ.get("UV_DEFAULT_INDEX", ""))  # uv allows NAME=URL
        or os.environ.get("PIP_INDEX_URL")
    )
    if not address:
        from unearth import PackageFinder

        address = PackageFinder().sources[0]["url"]
    return address.rstrip("/") + "/"


def conda_channel(name: str) -> str:
    if mirror := os.environ.get("GPUENV_CONDA_MIRROR") or _configuration().conda_mirror:
        return f"{mirror.rstrip('/')}/{name}/"
    from rattler import Channel

    return Channel(name).base_url


def _configuration() -> _Configuration:
    path = platformdirs.user_config_path("gpuenv", appauthor=False) / "config.toml"
    if not path.exists():
        return _Configuration()
    return convert(
        document.parse_hand_written(document.read_text(path), path), _Configuration, path
    )
