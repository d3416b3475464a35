"""Run a command line in the test's own process, on its service. Starting both anew costs seconds."""

import contextlib
import io
import signal
import subprocess
import sys

import pytest

import weaklink
from weaklink import cli


def run_here(client, *arguments, cwd="."):
    """As `support.run`, for a command that needs no process of its own. Patches apply to it."""
    out, err = io.StringIO(), io.StringIO()
    on_termination = signal.getsignal(signal.SIGTERM)
    with (
        pytest.MonkeyPatch.context() as patched,
        contextlib.chdir(cwd),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as stopped,
    ):
        patched.setattr(sys, "argv", ["weaklink", *map(str, arguments)])
        patched.setattr(weaklink, "connect", lambda **_: contextlib.nullcontext(client))
        cli.main()
    signal.signal(signal.SIGTERM, on_termination)
    return subprocess.CompletedProcess(
        arguments, stopped.value.code, out.getvalue(), err.getvalue()
    )
