"""Where in the prefix each member of one archive goes."""

import functools
import posixpath
import re
from collections.abc import Iterable

from gpuenv.environment import relocation
from gpuenv.environment.nodes import TOOLKIT_FOLDERS, EmptyFolder, File, Link, Node, Tree, flattened
from gpuenv.errors import GpuenvError
from gpuenv.formats.artifact import Artifact
from gpuenv.store.entry import Entry
from gpuenv.store.members import follow, parents


def place(artifact: Artifact, entry: Entry) -> list[tuple[str, Node]]:
    members = _members(artifact, entry)
    # The longest key wins: the one with most segments, then with most fixed characters.
    layout = sorted(
        ((posixpath.normpath(key), value) for key, value in artifact.layout.items()),
        key=lambda item: (
            item[0] == ".",
            -item[0].count("/"),
            -len(item[0].replace("*", "")),
            item,
        ),
    )
    _check(layout, artifact, members)
    folders = {parent for path in members for parent in parents(path)} | {*entry.empty_folders}

    def destination(path: str) -> str | None:
        is_folder = follow(path, entry.links) in folders if path in members else path in folders
        placed = _destination(path, layout, is_folder=is_folder) if layout else path
        return None if placed is None or matches_start(placed, artifact.exclude) else placed

    placed: list[tuple[str, Node]] = []
    for path, node in members.items():
        if not (here := destination(path)):
            continue
        if not isinstance(node, Link):
            placed.append((here, node))
        elif (there := destination(node.destination)) not in (None, here):
            placed.append((here, Link(there)))
        elif there is None:  # what it points to is left out, so that takes its place
            found = flattened(path, members, entry.links).items()
            placed += [(here + rest, file) for rest, file in found]
    return [(path, node) for path, node in placed if not matches_start(path, artifact.exclude)]


def matches_start(path: str, patterns: Iterable[str]) -> bool:
    """Whether a pattern names `path` or a folder above it."""
    return any(_pattern(pattern).match(path) for pattern in patterns)


def matches_end(path: str, patterns: Iterable[str]) -> bool:
    """Whether a pattern names the last segments of `path`."""
    return any(re.search(rf"(^|/){_glob(pattern)}$", path) for pattern in patterns)


def _check(layout: list[tuple[str, str]], artifact: Artifact, members: Tree) -> None:
    tops = sorted({path.partition("/")[0] for path in members})
    hint = f"correct the recipe; at the archive's top is {', '.join(tops[:6])}"
    for key, _ in layout:
        if not any(_pattern(key).match(path) for path in members):
            raise GpuenvError(
                f"the layout key `{key}` matches nothing in {artifact.filename}", hint
            )
    if layout == [("*", ".")] and set(tops) & set(TOOLKIT_FOLDERS):
        raise GpuenvError(f"{artifact.filename} has no top folder for its `layout` to drop", hint)


def _members(artifact: Artifact, entry: Entry) -> Tree:
    placeholders = relocation.placeholders(artifact, entry)
    members: Tree = {
        path: File(
            entry.root / path,
            file.size,
            file.blake3,
            file.executable,
            (placeholders or {}).get(path),
        )
        for path, file in entry.files.items()
    }
    members |= dict.fromkeys(entry.empty_folders, EmptyFolder())
    for path, target in entry.links.items():
        inside = follow(posixpath.join(posixpath.dirname(path), target), entry.links, last=False)
        members[path] = Link(inside or "")
    if placeholders is None:
        return members
    # Every conda package has an `info` folder, which conda does not install either.
    return {path: node for path, node in members.items() if not path.startswith("info/")}


def _destination(path: str, layout: list[tuple[str, str]], *, is_folder: bool) -> str | None:
    for key, value in layout:
        if found := _pattern(key).match(path):
            rest = path[found.end() :]
            names_folder = (
                value in (".", *TOOLKIT_FOLDERS)
                or value.endswith("/")
                or "*" in posixpath.basename(key)
            )
            if not rest and names_folder and not is_folder:
                rest = posixpath.basename(path)
            return posixpath.normpath(f"/{value}/{rest}").lstrip("/")
    return None


@functools.cache
def _pattern(key: str) -> re.Pattern[str]:
    return re.compile("" if key == "." else rf"{_glob(key)}(?=/|$)")


@functools.cache
def _glob(pattern: str) -> str:
    return "[^/]*".join(map(re.escape, re.split(r"\*+", pattern)))
