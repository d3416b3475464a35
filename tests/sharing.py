"""Costly files, such as audits, that are made once for all tests and all xdist workers."""

import pickle
import shutil

import filelock

import weaklink


class Shared:
    """A folder for each name. The first test to ask for one fills it, and the others wait."""

    def __init__(self, root):
        self._root = root
        root.mkdir(exist_ok=True)

    def value(self, name, make):
        """Return what `make(folder)` returned, which must be picklable. The folder starts empty."""
        folder = self._root / name
        saved = self._root / f"{name}.pickle"
        with filelock.FileLock(self._root / f"{name}.lock"):
            if not saved.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                saved.write_bytes(pickle.dumps(make(folder)))
        return pickle.loads(saved.read_bytes())

    def folder(self, name, fill):
        """Return the folder that `fill(folder)` has filled. No test may write in it."""

        def make(folder):
            fill(folder)
            return folder

        return self.value(name, make)

    def audit(self, name, run_audit):
        """Load the audit that `run_audit(folder)` has saved. No test may write in its folder."""
        return weaklink.load(self.folder(name, run_audit))


def copied(audit, folder):
    """Copy a saved audit to a folder that the test may write in, and load it from there."""
    shutil.copytree(audit.folder, folder)
    return weaklink.load(folder)
