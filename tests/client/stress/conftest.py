from types import SimpleNamespace

import pytest

from colour_models import TASKS, Weights, labelled_data
from scenes import Scenes


@pytest.fixture(scope="package")
def scenes_of(tmp_path_factory):
    """For each task: a model that sees coloured squares, and the options for 40 labelled scenes."""
    root = tmp_path_factory.mktemp("stress")
    drawn = Scenes(40)
    made = {}
    for task in TASKS:
        options = labelled_data(drawn, task, root / task)
        del options["holdout"], options["images"]
        options |= {"model": Weights().save(root / f"{task}.onnx", task), "carriers": False}
        unlabelled = {name: x for name, x in options.items() if name != "masks"}
        made[task] = SimpleNamespace(
            labelled=options,
            unlabelled=unlabelled | {"labels": "none"},
            files=sorted(
                (x for x in (root / task).rglob("*.png") if x.parent.name != "masks"),
                key=lambda file: (len(file.stem), file.stem),
            ),
            scenes=drawn,
        )
    return made
