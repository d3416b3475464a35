import importlib.util
import os
from pathlib import Path

import numpy as np
import pytest

import weaklink
from support import DEMO_DATA

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session")
def client():
    with weaklink.connect(device="cpu") as connected:
        yield connected


@pytest.fixture(scope="session")
def fashion():
    """The demo's pixels [N, 28, 28] and labels."""
    with np.load(DEMO_DATA) as arrays:
        return arrays["x"], arrays["y"]


@pytest.fixture(scope="session")
def ready(fashion):
    """The same, model-ready."""
    return fashion[0][:, None].astype(np.float32) / 255, fashion[1]


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("WEAKLINK_TEST_DATA")):
        pytest.skip("WEAKLINK_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def reference(real_data):
    """The independent oracle that is kept beside the real data."""
    path = real_data.parent / "tools" / "reference.py"
    spec = importlib.util.spec_from_file_location("reference", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
