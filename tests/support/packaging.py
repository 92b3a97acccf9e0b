import subprocess
import sys

from tests.support.world import ROOT


def build_wheel(folder, source=ROOT):
    command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder]
    subprocess.run([*command, source], check=True)
    (wheel,) = folder.glob("gpuenv-*.whl")
    return wheel
