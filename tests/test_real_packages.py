"""The shipped recipes, on the registries' real archives."""

import os
import shutil
import subprocess
import sys

import pytest

from gpuenv.formats.catalogue import read_recipe, templates
from tests.support.packaging import build_wheel
from tests.support.world import PROGRAMS, ROOT, tool

pytestmark = [pytest.mark.registry, pytest.mark.xdist_group("registry")]

APP = ROOT / "docs/example/app.c"


@pytest.fixture
def world(world, real_store):
    world.use_registries(real_store)
    del world.env["GPUENV_HOST"]
    yield world
    shutil.rmtree(world.root)  # its hard links would keep gigabytes alive


def cuda(world, version, *parts):
    manifest = f'[components]\ncuda = {{ version = "{version}", parts = {list(parts)} }}\n'
    return world.project(manifest, f"cuda {version}")


def test_each_project_gets_its_own_run_time(world):
    app = world.root / "app"
    subprocess.run([tool("cc"), APP, "-o", app, "-ldl"], check=True)
    for version, number in [("12.4", 12040), ("12.9", 12090)]:
        project = cuda(world, version, "cudart")
        for name in ("libcudart.so.12", "libcudart.so"):
            printed = project.run("exec", "--", app, name).out
            assert printed.startswith(f"{name} is version {number}, from {project.root}/.gpuenv/")


def test_the_parents_variables_are_unchanged(world):
    project = cuda(world, "12.4", "cudart")
    script = 'env > before; "$0" -m gpuenv exec true; env > after; cmp before after'
    subprocess.run(
        ["sh", "-ec", script, sys.executable], cwd=project.root, env=world.env, check=True
    )


@pytest.mark.parametrize(("version", "ptx"), [("11.8", "7.8"), ("12.4", "8.4"), ("12.9", "8.8")])
def test_every_part_compiles_links_and_answers(world, version, ptx):
    project = cuda(world, version, "default", "headers")
    prefix = project.prefix(timeout=900)
    project.run("exec", "cc", PROGRAMS / "nvrtc.c", "-lnvrtc", "-o", "nvrtc")
    compiled = project.run("exec", "./nvrtc").out
    assert f".version {ptx}\n.target sm_75" in compiled
    assert ".entry twice" in compiled

    libraries = ["-lcudart", "-lcublas", "-lcufft", "-lcurand", "-lcusolver", "-lcusparse"]
    project.run("exec", "cc", "-w", PROGRAMS / "maths.c", *libraries, "-o", "maths")
    assert len(project.run("exec", "./maths").out.splitlines()) == 5
    loaded = [
        line
        for line in project.run("exec", "ldd", "maths").out.splitlines()
        if "libcu" in line or "libnv" in line
    ]
    assert len(loaded) >= 5
    assert all(f"=> {prefix}/lib/" in line for line in loaded), loaded
    assert not [*prefix.rglob("*.py"), *prefix.rglob("libOpenCL*")]


def test_sgemm_on_pocl_and_on_the_hosts_driver(world):
    project = world.project(name="my app's é")
    project.run("init", "--template", "opencl-cpu")
    project.run(
        "exec",
        "cc",
        PROGRAMS / "sgemm.c",
        "-lclblast",
        "-lOpenCL",
        "-lm",
        "-o",
        "sgemm",
        timeout=900,
    )
    right = "Portable Computing Language: sgemm 48x40x56, 0 wrong\n"
    assert project.run("exec", "./sgemm").out == right

    # That PoCL now plays a driver that is installed on the host.
    vendors = project.prefix() / "etc/OpenCL/vendors"
    project.run("remove", "pocl")
    assert project.child_env()["OCL_ICD_VENDORS"] == "/etc/OpenCL/vendors"
    assert project.run("exec", "./sgemm", env={"OCL_ICD_VENDORS": str(vendors)}).out == right


@pytest.mark.parametrize("template", templates())
def test_host_programs_work_under_every_reference_stack(world, template):
    project = world.project()
    project.run("init", "--template", template)
    project.run("sync", timeout=900)
    for name, *words in (
        ["ssh", "-V"],
        ["git", "--version"],
        ["curl", "--fail", f"file://{APP}", "-s"],
    ):
        outside = subprocess.run([tool(name), *words], capture_output=True, text=True, check=True)
        inside = project.run("exec", name, *words)
        assert (inside.out, inside.err) == (outside.stdout, outside.stderr)
    project.run("exec", sys.executable, "-c", "import ssl, zlib, lzma, ctypes, sqlite3")


def test_the_catalogue_agrees_with_the_listings(world):
    project = world.project()
    path = shutil.copy(ROOT / "recipes/cuda.toml", project.root)
    project.run("recipe", "pin", path, "12.4.1")
    pinned, shipped = (
        read_recipe(folder / "cuda.toml") for folder in (project.root, ROOT / "recipes")
    )
    assert [release.artifacts for release in pinned] == [release.artifacts for release in shipped]


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_the_main_job_when_installed_outside_the_checkout(world, source):
    def run(*command, env=world.env):
        return subprocess.run(
            command, cwd=project.root, env=env, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    project = cuda(world, "12.4", "cudart")
    if source == "wheel":
        package = build_wheel(world.root)
    elif source == "sdist":
        subprocess.run(
            [sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", world.root],
            cwd=ROOT,
            check=True,
        )
        (package,) = world.root.glob("*.tar.gz")
    else:
        package = f"git+{ROOT.as_uri()}"
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        "venv",
        "install",
        "--quiet",
        "--no-compile",
        package,
        env=os.environ,
    )
    gpuenv = project.root / "venv/bin/gpuenv"
    run(tool("cc"), APP, "-o", "app", "-ldl")
    run(gpuenv, "lock", "--offline")
    assert run(gpuenv, "exec", "--", "./app").startswith(
        f"libcudart.so is version 12040, from {project.root}/.gpuenv/"
    )
    run(gpuenv, "init", "--template", "cuda12", "--project", "other")
    assert list(project.root.glob("venv/lib/*/site-packages/gpuenv/cli/startup/.zshenv"))
