"""Which target a machine gets, and when it is refused."""

import pytest
from inline_snapshot import snapshot

CUDART = '[components]\ncuda = { version = "12.4", parts = ["cudart"] }\n'
NVIDIA, AMD = {"vendor": "nvidia", "arch": "sm_80"}, {"vendor": "amd", "arch": "gfx1100"}
TARGETS = "".join(
    f'[target.{name}]\nplatform = "linux-x86_64"\n{line}\n'
    for name, line in [
        ("cpu", ""),
        ("cu12", 'components.cuda = "12"'),
        ("cu11", 'components.cuda = "11"'),
        ("radeon", 'backend = "rocm"'),
    ]
)


def test_no_gpu_is_no_obstacle_and_gets_one_notice(world):
    project = world.demo(requires=["cuda-driver>=12.0"])
    notices = [
        project.run(*words).err.count("no NVIDIA GPU") for words in (["sync"], ["exec", "true"])
    ]
    assert notices == [1, 0]


def test_an_old_driver_is_refused_before_any_download(world):
    project = world.project(CUDART)
    world.host(gpus=[NVIDIA], drivers={"nvidia": "470.57.02"})
    assert project.fails("exec", "true", status=125) == snapshot("""\
error: target `linux-x86_64` cannot work here
  cuda 12.4.1 needs nvidia-driver 525.60.13 or newer, and this machine has 470.57.02
hint: this would work in gpuenv.toml: cuda = { version = "11.8.0", parts = ["cudart"] }
hint: `--ignore-host` goes ahead anyway
""")
    assert not world.server.requests


def test_an_old_glibc_is_refused_and_ignoring_that_vouches_for_nothing(world):
    project = world.demo()
    recipe = project.root / "recipes/demo.toml"
    recipe.write_text(recipe.read_text() + 'glibc = "2.28"\n')
    world.host(glibc="2.9")
    project.run("exec", "--ignore-host", "true")
    assert "needs glibc 2.28, and this machine has 2.9" in project.fails("exec", "true", status=125)


def test_an_image_built_without_a_driver_is_checked_where_it_runs(world):
    project = world.demo(requires=["cuda-driver>=12.0"])
    project.run("sync")
    world.host(gpus=[NVIDIA], drivers={"nvidia": "470.57.02"})
    assert "525.60.13 or newer" in project.fails("exec", "true", status=125)


@pytest.mark.parametrize(
    ("facts", "target"),
    [
        ({"gpus": []}, "cpu"),
        ({"gpus": [NVIDIA], "drivers": {"nvidia": "550.54.15"}}, "cu12"),
        ({"gpus": [NVIDIA], "drivers": {"nvidia": "470.57.02"}}, "cu11"),
        ({"gpus": [AMD]}, "radeon"),
    ],
)
def test_each_host_picks_its_target(world, facts, target):
    world.host(**facts)
    assert world.project(TARGETS).run("sync", "--dry-run", "--json").json()["target"] == target


def test_the_cpu_is_never_a_silent_fallback(world):
    project = world.project(TARGETS)
    world.host(gpus=[NVIDIA], drivers={"nvidia": "418.67"})
    assert project.fails("sync") == snapshot("""\
error: no target is clearly for this machine
  cpu: it is for machines with no GPU
  cu12: cuda 12.9.1 needs nvidia-driver 525.60.13 or newer, and this machine has 418.67
  cu11: cuda 11.8.0 needs nvidia-driver 450.80.02 or newer, and this machine has 418.67
  radeon: this machine has no AMD GPU
hint: choose one, as with `--target cpu`, or set GPUENV_TARGET
""")
    world.host()
    assert "is not known" in project.fails("sync")
    assert "did you mean `cu12`?" in project.fails("sync", "--target", "cu-12")


def test_another_platform_can_be_planned_but_not_entered(world):
    project = world.project(CUDART)
    assert "use `--target linux-x86_64`" in project.fails("sync", "--target", "windows-x86_64")
    world.host(platform="windows-x86_64")
    env = project.run("exec", "--dry-run", "--json", "app.exe").json()["env"]
    assert env["PATH"] == "{0}\\bin;{0}\\lib".format(env["CUDA_PATH"])
    assert "LD_LIBRARY_PATH" not in env


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{", "not valid JSON"),
        ('{"version": 2}', "newer"),
        ('{"version": 1}', "`platform` is missing"),
        ("[]", "expected a table"),
    ],
)
def test_a_bad_host_file(world, text, words):
    (world.root / "host.json").write_text(text)
    assert words in world.project(CUDART).fails("sync")


def test_the_real_host_is_read_without_a_file(world):
    assert (
        world.demo().run("sync", "--json", env={"GPUENV_HOST": None}).json()["target"]
        == "linux-x86_64"
    )
