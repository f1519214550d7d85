"""The real packages that bugs are put into."""

from dataclasses import dataclass

from evals.fetch import Release

__all__ = ["PAIRS", "Package"]


@dataclass(frozen=True)
class Package:
    """Patterns choose the files of the project, with `src/` taken off so that nothing is installed."""

    release: Release
    keep: tuple[str, ...]
    drop: tuple[str, ...] = ()  # tests that need more than pytest, or an old Python


VALIDATORS = Package(
    Release(
        "validators",
        "validators-0.35.0.tar.gz",
        "992d6c48a4e77c81f1b4daba10d16c3a9bb0dbb79b3a19ea847ff0928e70497a",
    ),
    keep=("validators/*", "tests/*"),
    drop=("tests/crypto_addresses/test_eth_address.py",),
)
STRSIMPY = Package(
    Release(
        "strsimpy",
        "strsimpy-0.2.1.tar.gz",
        "0842eb57f7af86c882a59a1bc8721ec2580a267e563fd0503ced2972040372c9",
    ),
    keep=("strsimpy/*",),
    drop=("*/sift4_test.py",),
)
CASE_CONVERTER = Package(
    Release(
        "case-converter",
        "case_converter-1.2.0.tar.gz",
        "4e0281ae60d4335e57300bafd61cfb3fa65734587fe9efd32f6cec1a506685c5",
    ),
    keep=("caseconverter/*",),
)
FUNCY = Package(
    Release("funcy", "funcy-2.0.tar.gz", "3963315d59d41c6f30c04bc910e10ab50a3ac4a225868bfa96feed133df075cb"),
    keep=("funcy/*", "tests/*"),
    drop=(
        "*/test_colls.py",
        "*/test_funcs.py",
        "*/test_funcolls.py",
        "*/test_seqs.py",
        "*/test_tree.py",
    ),
)
HUMANIZE = Package(
    Release(
        "humanize",
        "humanize-4.12.3.tar.gz",
        "8430be3a615106fdfceb0b2c1b41c4c98c6b0fc5cc59663a5539b111dd325fb0",
    ),
    keep=("humanize/*.py", "tests/test_filesize.py", "tests/test_lists.py"),
)
ITSDANGEROUS = Package(
    Release(
        "itsdangerous",
        "itsdangerous-2.2.0.tar.gz",
        "e0050c0b7da1eea53ffaf149c0cfbb5c6e2e2b69c4bef22c81fa6eb73e5f6173",
    ),
    keep=("itsdangerous/*", "tests/*"),
    drop=("*/test_timed.py", "*/test_url_safe.py"),
)

# The two of a pair give about as many bugs, and the seed sends one to each split.
PAIRS = ((VALIDATORS, STRSIMPY), (CASE_CONVERTER, FUNCY), (HUMANIZE, ITSDANGEROUS))
