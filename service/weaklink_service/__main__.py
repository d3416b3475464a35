"""Run the server: `python -m weaklink_service`, or with a folder, one private to its parent.

A private server reports on standard output, in one line of JSON, whether it started. It ends,
and removes its folder, when its standard input closes.
"""

import contextlib
import gc
import json
import os
import shutil
import signal
import sys
import threading
from pathlib import Path

os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # Read on import.

from pydantic import ValidationError

from weaklink_service.errors import InputError, ServiceError
from weaklink_service.rpc.observe import configure_logs
from weaklink_service.rpc.server import Server
from weaklink_service.settings import Settings


def _settings(private: Path | None) -> Settings:
    try:
        if private is None:
            return Settings()
        return Settings(
            listen=f"unix:{private / 'socket'}",
            cache_dir=private / "models",
            token=None,
            tls_cert=None,
            tls_key=None,
            metrics_listen="",
            health_socket=None,
            log_level="warning",
        )
    except ValidationError as invalid:
        faults = [
            "".join(f"WEAKLINK_{name}: ".upper() for name in fault["loc"][:1])
            + fault["msg"].removeprefix("Value error, ")
            for fault in invalid.errors()
        ]
        raise InputError(" ".join(faults)) from None


def main(private: Path | None) -> int:
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    try:
        settings = _settings(private)
        configure_logs(settings.log_level)
        server = Server(settings)
    except ServiceError as error:
        status = 2 if isinstance(error, InputError) else 3
        if private:
            report = {"status": status, "message": str(error), "reason": error.reason}
            print(json.dumps(report), flush=True)
        else:
            print(f"Error: {error}", file=sys.stderr)
        return status

    def watch_parent() -> None:
        os.read(0, 1)
        stop.set()

    if private:
        threading.Thread(target=watch_parent, daemon=True).start()
        print(json.dumps({"status": 0}), flush=True)
    else:
        print(f"Listening on {server.address}", flush=True)
    while not stop.wait(0.5):
        pass
    server.stop(0 if private else settings.drain_seconds)
    return 0


if __name__ == "__main__":
    gc.freeze()  # What importing made stays, and need not be searched for garbage.
    folder = Path(sys.argv[1]) if sys.argv[1:] else None
    try:
        sys.exit(main(folder))
    except BrokenPipeError:  # The parent died while the server was starting.
        sys.exit(0)
    finally:
        # Only what this process put there.
        if folder:
            shutil.rmtree(folder / "models", ignore_errors=True)
            (folder / "socket").unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                folder.rmdir()
