"""Where a project and its environments are."""

import os

MANIFEST = "gpuenv.toml"
LOCK = "gpuenv.lock"


def find_project(given: str | None) -> str | None:
    """`given` if it has a manifest; without one, the nearest folder upwards that has."""
    folder = os.getcwd() if given is None else os.path.realpath(given)
    while not os.path.exists(os.path.join(folder, MANIFEST)):
        parent = os.path.dirname(folder)
        if given is not None or parent == folder:
            return None
        folder = parent
    return folder


def environments_folder(project: str) -> str:
    if moved := os.environ.get("GPUENV_ENVS"):
        return os.path.realpath(os.path.join(project, os.path.expanduser(moved)))
    return os.path.join(project, ".gpuenv")


def recipe_files(folder: str) -> list[str]:
    """The recipes in a folder. Hidden files are what editors and other systems leave there."""
    names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    names = [name for name in names if name.endswith(".toml") and name != MANIFEST]
    return [os.path.join(folder, name) for name in names if not name.startswith(".")]
