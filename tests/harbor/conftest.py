"""These tests need Harbor, and so Python 3.12. `.ci/harbor` sets that up and runs them."""

import importlib.util
import shutil

import pytest


@pytest.fixture(autouse=True, scope="session")
def harbor():
    if not (importlib.util.find_spec("harbor") and shutil.which("bwrap")):
        pytest.skip("needs Harbor and bubblewrap: run .ci/harbor")
