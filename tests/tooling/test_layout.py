"""The folders of tests are named after features, and must not pass for packages of the same name."""

import sys
from pathlib import Path

from support import ROOT


def test_the_folder_of_tests_is_not_on_the_import_path():
    assert ROOT / "tests" not in {Path(entry).resolve() for entry in sys.path}
