"""The host against the lock: which target is for it, and whether that can work."""

import os
from collections.abc import Iterable
from pathlib import Path

import msgspec

from gpuenv.errors import GpuenvError
from gpuenv.formats.lockfile import Component, Lock, Target
from gpuenv.formats.names import VENDORS, numbers
from gpuenv.formats.schema import suggestion
from gpuenv.host.facts import Host

_VENDOR_NAMES = {"nvidia": "NVIDIA", "amd": "AMD"}


def named_target(lock: Lock, name: str) -> Target:
    targets = lock.by_name()
    if name in targets:
        return targets[name]
    for omission in lock.omitted:
        if omission.name == name:
            raise GpuenvError(f"target `{name}` was left out of the lock: {omission.reason}")
    raise GpuenvError(f"there is no target `{name}`", suggestion(name, targets))


def choose_target(lock: Lock, host: Host) -> Target:
    targets = [target for target in lock.target if target.platform == host.platform]
    if not targets:
        reasons = [f"\n  {o.reason}" for o in lock.omitted if o.request.platform == host.platform]
        raise GpuenvError(
            f"the lock has no target for this machine, which is {host.platform}{''.join(reasons)}",
            "choose components that have a build for it"
            if reasons
            else f'add a `[target.NAME]` with `platform = "{host.platform}"` to gpuenv.toml',
        )
    if len(targets) == 1:
        return targets[0]
    lines = []
    for target in targets:
        reason = _gpu_mismatch(target, host) or next(iter(refusals(target, host)), None)
        if reason is None:
            return target
        lines.append(f"  {target.name}: {reason}")
    raise GpuenvError(
        "\n".join(["no target is clearly for this machine", *lines]),
        f"choose one, as with `--target {targets[0].name}`, or set GPUENV_TARGET",
    )


def refusals(target: Target, host: Host) -> list[str]:
    """What is known to stop the target from working on the host."""
    if target.platform != host.platform:
        return [f"it is for {target.platform}, and this machine is {host.platform}"]
    reasons = []
    for component in target.component:
        vendor = component.host.vendor if component.host else None
        driver = host.drivers.get(vendor) if vendor else None
        if driver and numbers(driver) < numbers(component.version):
            users = [str(c) for c in target.component if component.name in c.dependencies]
            who = " and ".join(users) or "gpuenv.toml"
            reasons.append(f"{who} needs {component} or newer, and this machine has {driver}")
        floor = max((item.glibc or "0" for item in component.artifact), key=numbers, default="0")
        if host.glibc and numbers(host.glibc) < numbers(floor):
            reasons.append(f"{component} needs glibc {floor}, and this machine has {host.glibc}")
        specific = [artifact for artifact in component.artifact if artifact.gpus]
        found = _architectures(target, host)
        if specific and found and not any(artifact.serves(found) for artifact in specific):
            reasons.append(f"{component} is locked with no files for {' or '.join(found)}")
    return reasons


def notices(target: Target, host: Host) -> list[str]:
    """What the host lacks for running GPU code. That is no obstacle to syncing or compiling."""
    if (
        target.backend in VENDORS
        and host.gpus is not None
        and (lack := _gpu_mismatch(target, host))
    ):
        return [f"{lack[0].upper()}{lack[1:]}: programs can be built and started, but not use one."]
    probes = {component.host.probe for component in target.component if component.host}
    folder = Path(os.environ.get("OCL_ICD_VENDORS") or "/etc/OpenCL/vendors")
    if "opencl" in probes and not folder.is_file() and not any(folder.glob("*.icd")):
        return [f"No OpenCL driver is registered in {folder}: programs may find no device."]
    return []


def for_host(components: Iterable[Component], target: Target, host: Host) -> list[Component]:
    """The components without the artifacts that are for other GPUs than the host's."""
    found = _architectures(target, host)
    if target.request.gpus or (not found and _may_have_gpu(target, host)):
        return list(components)
    return [
        msgspec.structs.replace(
            c, artifact=tuple(item for item in c.artifact if item.serves(found))
        )
        for c in components
    ]


def _gpu_mismatch(target: Target, host: Host) -> str | None:
    if host.gpus is None:
        return "which GPU this machine has is not known"
    if target.backend == "cpu":
        return "it is for machines with no GPU" if host.gpus else None
    if _may_have_gpu(target, host):
        return None
    vendor = VENDORS.get(target.backend)
    return f"this machine has no {f'{_VENDOR_NAMES[vendor]} ' if vendor else ''}GPU"


def _may_have_gpu(target: Target, host: Host) -> bool:
    vendor = VENDORS.get(target.backend)
    return host.gpus is None or any(not vendor or gpu.vendor in (None, vendor) for gpu in host.gpus)


def _architectures(target: Target, host: Host) -> tuple[str, ...]:
    vendor = VENDORS.get(target.backend)
    gpus = [gpu for gpu in host.gpus or () if not vendor or gpu.vendor in (None, vendor)]
    return tuple(sorted({gpu.arch for gpu in gpus if gpu.arch}))
