"""From a lock to an environment that is ready to enter."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from gpuenv.environment import prefix
from gpuenv.environment.export import NARROW_FOLDER
from gpuenv.environment.operations import operations
from gpuenv.environment.plan import plan_prefix
from gpuenv.environment.prefix import Environment
from gpuenv.errors import GpuenvError
from gpuenv.formats.artifact import Artifact
from gpuenv.formats.lockfile import Lock, Target
from gpuenv.formats.variables import doubts
from gpuenv.formats.versions import Constraint
from gpuenv.host import fit
from gpuenv.host.facts import Host, current_host
from gpuenv.launch import location, stamp
from gpuenv.launch.activation import Operation
from gpuenv.project.locking import current_lock, save
from gpuenv.project.options import Options
from gpuenv.project.state import Project
from gpuenv.reporter import Reporter, size_text
from gpuenv.resolve.graph import dependencies_first
from gpuenv.store.store import Store


@dataclass(frozen=True)
class Sync:
    """What a sync did or, in a dry run, would do."""

    project: Path
    environment: Environment
    operations: list[Operation]
    was_ready: bool
    downloads: list[Artifact]


def sync(project: Project, options: Options, reporter: Reporter, *, dry_run: bool = False) -> Sync:
    lock = current_lock(project, options, reporter)
    if lock != project.lock and not dry_run:
        project = save(project, lock)
        reporter.notice(f"Wrote {location.LOCK}")
    host, name = current_host(), options.requested_target
    target = fit.named_target(lock, name) if name else fit.choose_target(lock, host)
    # A plan for another platform harms nothing.
    if not options.ignore_host and not (dry_run and target.platform != host.platform):
        _refuse_unfit(project, lock, target, host)

    components = fit.for_host(dependencies_first(target.component), target, host)
    folder = Path(location.environments_folder(str(project.root)))
    environment = prefix.locate(target, components, folder)
    reporter.detail(f"Target {target.name} is in {environment.prefix}")
    receipt = prefix.inspect(environment)
    store = Store(reporter)
    was_ready = receipt is not None
    downloads = [] if was_ready else store.missing(environment.artifacts)
    if not was_ready and not dry_run:
        if downloads and not options.offline:
            reporter.notice(f"Downloading {amount(downloads)}")
        entries = store.entries(environment.artifacts, offline=options.offline)
        plan = plan_prefix(components, entries, windows=environment.windows)
        receipt = prefix.build(environment, plan, reporter)

    # Without the files, a dry run can only foresee a narrow export that a recipe declares.
    foreseen = NARROW_FOLDER if any(component.exports for component in components) else "lib"
    env = [project.manifest.env, project.manifest.target_env.get(target.name, {})]
    steps = operations(
        environment, receipt.library_folder if receipt else foreseen, project.root, env
    )
    for doubt in (doubt for table in env for doubt in doubts(table)):
        reporter.warning(doubt)
    if not dry_run:
        flags = {"--frozen": options.frozen, "--ignore-host": options.ignore_host}
        stamp.write(
            str(project.root),
            name,
            skipped={flag for flag, given in flags.items() if given},
            inputs=project.inputs,
            recipe_folders=[str(path) for path in project.manifest.recipe_folders],
            prefix=str(environment.prefix),
            operations=steps,
        )
    if not was_ready and not dry_run:
        for notice in fit.notices(target, host):
            reporter.notice(notice)
    return Sync(project.root, environment, steps, was_ready, downloads)


def amount(artifacts: list[Artifact]) -> str:
    count = f"{len(artifacts)} archive{'' if len(artifacts) == 1 else 's'}"
    sizes = [artifact.size for artifact in artifacts if artifact.size]
    at_least = "" if len(sizes) == len(artifacts) else "over "
    return f"{count} ({at_least}{size_text(sum(sizes))})" if sizes else count


def _refuse_unfit(project: Project, lock: Lock, target: Target, host: Host) -> None:
    if not (reasons := fit.refusals(target, host)):
        return
    if target.platform != host.platform:
        names = [other.name for other in lock.target if other.platform == host.platform]
        hints = [f"use `--target {names[0]}`"] if names else []
    else:
        hints = _lines_that_fit(project, target, host)
    raise GpuenvError(
        "\n".join([f"target `{target.name}` cannot work here", *(f"  {line}" for line in reasons)]),
        *hints,
        "`--ignore-host` goes ahead anyway",
    )


def _lines_that_fit(project: Project, target: Target, host: Host) -> list[str]:
    """Resolve for this very machine with the versions left open, and show what differs."""
    from gpuenv.resolve.candidates import Preference
    from gpuenv.resolve.explanation import manifest_line
    from gpuenv.resolve.locking import lock_target

    vendors = [c.host.vendor for c in target.component if c.host and c.host.vendor]
    wishes = {
        name: Constraint(parts=wish.parts) for name, wish in target.request.components.items()
    }
    request = msgspec.structs.replace(
        target.request,
        backend=target.backend,
        driver=host.drivers.get(vendors[0]) if vendors else None,
        glibc=host.glibc,
        components=wishes,
    )
    locked = target.by_name()
    preference = Preference(labels={name: component.label for name, component in locked.items()})
    try:
        fitting = lock_target(target.name, request, project.catalogue, preference)
    except GpuenvError:
        return []
    lines = [
        manifest_line(
            c.name, Constraint(version=c.label, parts=wishes.get(c.name, Constraint()).parts)
        )
        for c in fitting.component
        if not c.host and c.name in locked and c.label != locked[c.name].label
    ]
    return [f"this would work in {location.MANIFEST}: {'; '.join(lines)}"] if lines else []
