"""Tiny real libraries and programs."""

import subprocess
import tempfile
from pathlib import Path

from tests.support.world import tool


def library(soname, source=None, needs=None, value=0):
    """The bytes of a library whose `value()` returns `value`. `needs` maps names to bytes."""
    with tempfile.TemporaryDirectory() as folder:
        for name, content in (needs or {}).items():
            Path(folder, name).write_bytes(content)
        command = [
            tool("cc"),
            "-shared",
            "-fPIC",
            f"-Wl,-soname,{soname}",
            "-o",
            "out",
            "-x",
            "c",
            "-",
        ]
        command += ["-x", "none", "-Wl,--no-as-needed", *(needs or ())]
        code = source or f"int value(void) {{ return {value}; }}"
        subprocess.run(command, input=code, text=True, cwd=folder, check=True)
        return Path(folder, "out").read_bytes()
