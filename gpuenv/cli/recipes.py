"""Commands for those who write recipes."""

from pathlib import Path

import click

from gpuenv.cli.options import Call, command
from gpuenv.cli.output import show_json
from gpuenv.errors import GpuenvError


@command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.argument("versions", metavar="[VERSION...]", nargs=-1)
def pin(call: Call, file: Path, versions: tuple[str, ...]) -> None:
    """Fill in a recipe's artifacts from the registries' listings.

    Each release's `pin` says what to look for. Without versions, only the releases that have no
    artifacts yet are pinned.
    """
    from gpuenv.authoring.pinning import pin_recipe

    if call.options.offline:
        raise GpuenvError("`recipe pin` reads a registry, and gpuenv is offline")
    pinned = pin_recipe(file, list(versions), call.terminal)
    if call.json:
        show_json({"pinned": {key: [a.filename for a in items] for key, items in pinned.items()}})
    elif pinned:
        call.terminal.notice(f"Wrote {file}")
    else:
        call.terminal.notice("Every release has artifacts; name a version to pin it again")


recipe = click.Group("recipe", [pin], help="Write recipes.")
