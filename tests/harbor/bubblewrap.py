"""A Harbor environment for machines without a container engine: `--env tests.harbor.bubblewrap:Bubblewrap`.

Each trial gets its own processes, and a scratch folder as its root. The system's programs are read-only,
and the network is shared. A Dockerfile is not read: the task's `environment/root/` is copied to `/`, and a
file `environment/no-python` hides the system's Python.
"""

import asyncio
import io
import json
import os
import pwd
import shlex
import shutil
import signal
import subprocess
import tarfile
import tempfile
from pathlib import Path

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities

SYSTEM = [Path("/", name) for name in ("usr", "bin", "sbin", "lib", "lib64", "etc")]
VARIABLES = {"PATH": "/opt/bin:/usr/bin:/bin", "HOME": "/root", "LANG": "C.UTF-8"}
IS_ROOT = os.geteuid() == 0
# Enough to act as root on the scratch files, and too little to mount anything anew.
POWERS = "-all,+chown,+dac_override,+fowner,+kill"


class Bubblewrap(BaseEnvironment):
    _box = None

    @staticmethod
    def type():
        return "bubblewrap"

    @property
    def capabilities(self):
        return EnvironmentCapabilities()

    def _validate_definition(self):
        if not shutil.which("bwrap"):
            raise RuntimeError("This environment needs bubblewrap.")

    @property
    def _workdir(self):
        return self.task_env_config.workdir or "/app"

    def _make_root(self):
        self._scratch = Path(tempfile.mkdtemp(prefix="harbor-box-"))
        root = self._scratch / "root"
        if (self.environment_dir / "root").is_dir():
            shutil.copytree(self.environment_dir / "root", root)
        for name in ("tmp", "root", "logs/agent", "logs/verifier", "logs/artifacts", self._workdir[1:]):
            (root / name).mkdir(parents=True, exist_ok=True)
            (root / name).chmod(0o777)
        return root

    def _mounts_for(self, root):
        mounts = ["--bind", root, "/", "--proc", "/proc", "--dev", "/dev"]
        for folder in filter(Path.exists, SYSTEM):
            is_link = folder.is_symlink()
            mounts += ["--symlink", folder.readlink(), folder] if is_link else ["--ro-bind", folder, folder]
        if (self.environment_dir / "no-python").exists():
            for program in {path.resolve() for path in Path("/usr/bin").glob("python*")}:
                mounts += ["--ro-bind", "/dev/null", program]
        return mounts

    async def start(self, force_build):
        user = [] if IS_ROOT else ["--unshare-user", "--uid", "0", "--gid", "0"]
        command = ["bwrap", *user, "--unshare-pid", "--die-with-parent", "--info-fd", "2"]
        command += [*self._mounts_for(self._make_root()), "sh", "-c", "echo ready; exec sleep infinity"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        box = await asyncio.create_subprocess_exec(*command, env=VARIABLES, **pipes)
        if not await box.stdout.readline():
            raise RuntimeError(f"bubblewrap did not start: {await box.stderr.read()}")
        self._box, self._pid = box, json.loads(await box.stderr.readuntil(b"}"))["child-pid"]

    async def stop(self, delete):
        if box := self._box:
            self._box = None
            os.kill(self._pid, signal.SIGKILL)  # The first process of the box takes all others with it.
            await box.wait()
            shutil.rmtree(self._scratch, ignore_errors=True)

    async def _enter(self, command, variables=None, user=None, data=b""):
        """As with `docker exec`, the command lives on if the caller stops waiting for it."""
        enter = ["nsenter", f"--target={self._pid}", "--mount", "--pid", "--root", "--wd"]
        enter += [] if IS_ROOT else ["--user", "--preserve-credentials"]
        enter += ["setpriv", "--no-new-privs", f"--bounding-set={POWERS}"]
        if user not in (None, "root", 0):
            account = pwd.getpwnam(user)
            enter += [f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}", "--clear-groups"]
        enter += ["env", *(f"{name}={value}" for name, value in (variables or {}).items())]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(*enter, "bash", "-c", command, env=VARIABLES, **pipes)
        output, complaint = await process.communicate(data)
        return process.returncode, output, complaint

    async def exec(self, command, cwd=None, env=None, timeout_sec=None, user=None):
        command = f"cd {shlex.quote(cwd or self._workdir)} || exit\n{command}"
        running = self._enter(command, self._merge_env(env), self._resolve_user(user))
        status, *texts = await asyncio.wait_for(running, timeout_sec)
        output, complaint = (text.decode(errors="replace") for text in texts)
        return ExecResult(stdout=output, stderr=complaint, return_code=status)

    async def _transfer(self, command, path, data=b""):
        """Through the box, so that no link in it is followed out here."""
        status, output, complaint = await self._enter(command.format(shlex.quote(str(path))), data=data)
        if status:
            raise RuntimeError(complaint.decode())
        return output

    async def upload_file(self, source_path, target_path):
        await self._transfer("umask 077; cat > {0}", target_path, Path(source_path).read_bytes())

    async def upload_dir(self, source_dir, target_dir):
        data = subprocess.check_output(["tar", "-c", "-C", source_dir, "."])
        await self._transfer("mkdir -p {0} && tar -xo --no-overwrite-dir -C {0}", target_dir, data)

    async def download_file(self, source_path, target_path):
        Path(target_path).write_bytes(await self._transfer("cat {0}", source_path))

    async def download_dir(self, source_dir, target_dir):
        with tarfile.open(fileobj=io.BytesIO(await self._transfer("tar -c -C {0} .", source_dir))) as archive:
            archive.extractall(target_dir, filter="data")
