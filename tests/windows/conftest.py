import ctypes
import os
from pathlib import Path

import pytest

# The first program to touch Wine's desktop starts explorer.exe, which would hold a test's pipes.
ctypes.windll.user32.GetDesktopWindow()


@pytest.fixture(scope="session")
def prepared():
    """The programs and the lock that test_wine.py made on Linux."""
    return Path(os.environ["TESTS_PREPARED"])
