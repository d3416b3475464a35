"""What the tests of records share."""

import numpy as np
import pytest

from quick import brief_analyses
from support import DEMO_MODEL


@pytest.fixture(scope="session")
def pair_audit(client, fashion, shared):
    """The smallest audit that can be contrasted: ten T-shirts and ten shirts."""

    def write_data(folder):
        images, labels = fashion
        rows = np.concatenate([np.flatnonzero(labels == index)[:10] for index in (0, 6)])
        np.savez(folder / "pair.npz", x=images[rows], y=labels[rows])

    data = shared.folder("pair data", write_data) / "pair.npz"
    options = {"preprocess": "unit", "layers": ["relu4"], "holdout": 0}
    with brief_analyses():
        return shared.audit("pair audit", lambda to: client.audit(DEMO_MODEL, data, to, **options))
