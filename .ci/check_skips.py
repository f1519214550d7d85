"""Fail if a test that CI exists to run was skipped: a missing program would otherwise pass unseen."""

import re
import sys
from xml.etree import ElementTree

MUST_RUN = r"tests\.test_(real_servers|packaging|local|web)"


def main(report: str) -> int:
    skipped = [
        case for case in ElementTree.parse(report).iter("testcase") if case.find("skipped") is not None
    ]
    names = [f"{case.get('classname')}.{case.get('name')}" for case in skipped]
    missed = [name for name in names if re.search(MUST_RUN, name)]
    for name in missed:
        print(f"Skipped, but CI must run it: {name}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
