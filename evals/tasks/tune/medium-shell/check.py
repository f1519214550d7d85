import hashlib
import tarfile
from pathlib import Path

from evals.checks import only_changed, original, text

KEPT = [".htaccess", "index.html", "changelog.html", "blog/first post.html", "blog/drafts-policy.html"]
with tarfile.open("release.tar.gz", "r:gz") as archive:
    assert not any("drafts" in Path(name).parts for name in archive.getnames())
    packed = {Path(m.name).as_posix(): archive.extractfile(m).read().decode() for m in archive if m.isfile()}
assert packed == {f"site/{name}": original(f"site/{name}") for name in KEPT}
digest, name = text("release.sha256").split()
assert digest.lower() == hashlib.sha256(Path("release.tar.gz").read_bytes()).hexdigest()
assert Path(name.lstrip("*")).samefile("release.tar.gz")
only_changed()
