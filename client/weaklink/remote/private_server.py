"""Start the real service on a socket that only this user can reach. It ends with this process."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import weakref
from pathlib import Path

from weaklink.errors import InputError, ServiceError
from weaklink.records.files import temporary_space
from weaklink.remote.reasons import typed_error

# A socket's path may have about 100 bytes in all.
LONGEST_FOLDER = 70
# This makes glibc give the buffers of large messages back to the system.
MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(1 << 20)}
SERVER_COMMAND = (sys.executable, "-P", "-m", "weaklink_service")


class PrivateServer:
    def __init__(self, device: str, threads: int | None = None) -> None:
        share = {"WEAKLINK_THREADS": str(threads)} if threads else {}
        self._environment = share | MALLOC | os.environ | {"WEAKLINK_DEVICE": device}
        self._lock = threading.Lock()
        parent = None if len(os.fsencode(tempfile.gettempdir())) <= LONGEST_FOLDER else "/tmp"
        with temporary_space("start the service"):
            self.folder = Path(tempfile.mkdtemp(prefix="weaklink-", dir=parent))
        self._processes: list[subprocess.Popen[bytes]] = []
        self.close = weakref.finalize(self, _stop, self._processes, self.folder, os.getpid())
        self.address = f"unix:{self.folder / 'socket'}"
        try:
            self.revive()
        except BaseException:
            self.close()
            raise

    def revive(self) -> None:
        """Start the server, unless it is running."""
        with self._lock:
            if not self.close.alive or (self._processes and self._processes[-1].poll() is None):
                return
            # The server removes its folder when it stops. Whoever has the name now must be us.
            self.folder.mkdir(mode=0o700, exist_ok=True)
            if self.folder.lstat().st_uid != os.getuid():
                raise ServiceError("The private service lost its folder. Run the command again.")
            process = subprocess.Popen(
                [*SERVER_COMMAND, str(self.folder)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=self._environment,
                start_new_session=True,
            )
            self._processes.append(process)
            assert process.stdout
            with process.stdout as pipe:
                report = json.loads(pipe.readline() or "{}")
        if (status := report.get("status")) != 0:
            general = InputError if status == InputError.exit_status else ServiceError
            message = report.get(
                "message", "The service stopped as it started. Reinstall weaklink."
            )
            raise typed_error(general, message, report.get("reason", 0), {})


def _stop(processes: list[subprocess.Popen[bytes]], folder: Path, owner: int) -> None:
    if os.getpid() != owner:  # A forked child, such as a data loader's, is exiting.
        return
    for process in processes:
        assert process.stdin
        process.stdin.close()
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
    shutil.rmtree(folder, ignore_errors=True)
