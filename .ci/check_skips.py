"""Fail if a test that CI exists to run was skipped or not found: a missing program would pass unseen."""

import sys
from xml.etree import ElementTree

# Test modules, in whichever folder. Names after the report, of modules or folders, take their place.
MUST_RUN = [
    "test_local",
    "test_local_gguf",
    "test_packaging",
    "test_real_servers",
    "test_surface",
    "test_web",
    "test_web_page",
]


def problems(report: str, must_run: list[str]) -> list[str]:
    cases = ElementTree.parse(report).iter("testcase")
    # A module that is skipped whole has its dotted name in `name`, and no `classname`.
    named = [(f"{case.get('classname')}.{case.get('name')}".lstrip("."), case) for case in cases]
    found = []
    for module in must_run:
        tests = [(name, case) for name, case in named if module in name.split(".")]
        if not tests:
            found.append(f"No test of {module} is in the report, but CI must run it")
        skipped = [name for name, case in tests if case.find("skipped") is not None]
        found += [f"Skipped, but CI must run it: {name}" for name in skipped]
    return found


if __name__ == "__main__":
    sys.exit("\n".join(problems(sys.argv[1], sys.argv[2:] or MUST_RUN)) or 0)
