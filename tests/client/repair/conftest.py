import pytest

from weaklink.repair import fit


@pytest.fixture(scope="module", autouse=True)
def small_batches():
    """Fit as for a large model, which gets the fewest images in each step. The walk-through does not."""
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(fit, "STEP_BUDGET", 0)
        yield
