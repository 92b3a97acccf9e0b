"""Real archives of every supported format, made from a table of members."""

import bz2
import gzip
import io
import json
import lzma
import stat
import tarfile
import zipfile
from dataclasses import dataclass

from gpuenv.store.archive import zstd

COMPRESSORS = {
    "tar": bytes,
    "tar.gz": lambda data: gzip.compress(data, 1, mtime=0),
    "tar.xz": lambda data: lzma.compress(data, preset=0),
    "tar.bz2": bz2.compress,
    "tar.zst": zstd.compress,
}
PLACEHOLDER = ("/build/_h_env" + "_placehold" * 30)[:255]


@dataclass(frozen=True)
class Symlink:
    target: str


@dataclass(frozen=True)
class Hardlink:
    target: str


@dataclass(frozen=True)
class Executable:
    content: str | bytes


class Pipe:
    pass


def _items(members):
    """A list of pairs can repeat a name, which a dict cannot."""
    for name, member in members.items() if isinstance(members, dict) else members:
        mode = 0o744 if isinstance(member, Executable) else 0o644
        content = member.content if isinstance(member, Executable) else member
        yield name, content.encode() if isinstance(content, str) else content, mode


def tar(members, suffix="tar.gz"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content, mode in _items(members):
            info = tarfile.TarInfo(name)
            info.mode = mode
            if isinstance(content, bytes):
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
                continue
            kinds = {Symlink: tarfile.SYMTYPE, Hardlink: tarfile.LNKTYPE, Pipe: tarfile.FIFOTYPE}
            info.type, info.linkname = kinds[type(content)], getattr(content, "target", "")
            archive.addfile(info)
    return COMPRESSORS[suffix](buffer.getvalue())


def zip_(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content, mode in _items(members):
            info = zipfile.ZipInfo(name)
            link = isinstance(content, Symlink)
            info.external_attr = ((stat.S_IFLNK if link else stat.S_IFREG) | mode) << 16
            archive.writestr(info, content.target if link else content, zipfile.ZIP_DEFLATED, 1)
    return buffer.getvalue()


def conda(members, modes=None, suffix="conda"):
    """`modes` says, for each file that holds PLACEHOLDER, whether it is text or binary."""
    paths = [
        {"_path": path, "prefix_placeholder": PLACEHOLDER, "file_mode": mode}
        for path, mode in (modes or {}).items()
    ]
    info = {"info/paths.json": json.dumps({"paths": paths}), "info/index.json": repr([*members])}
    if suffix != "conda":
        return tar(members | info, suffix)
    return zip_(
        {
            "metadata.json": '{"conda_pkg_format_version": 2}',
            "pkg-demo-1.0-0.tar.zst": tar(members, "tar.zst"),
            "info-demo-1.0-0.tar.zst": tar(info, "tar.zst"),
        }
    )


def pack(members, suffix):
    if suffix == "conda":
        return conda(members)
    return zip_(members) if suffix in ("zip", "whl") else tar(members, suffix)
