from types import SimpleNamespace

import numpy as np
import pytest

from colour_models import TASKS, Weights, labelled_data
from scenes import Scenes
from support import DEMO_MODEL, quantized


@pytest.fixture(scope="package")
def tasks(tmp_path_factory):
    """For each task: a model, one that is blind to green, and the options for 60 labelled scenes."""
    root = tmp_path_factory.mktemp("tasks")
    drawn = Scenes(60)
    blind = Weights()
    blind.head[1] = 0
    blind.bias[1] = -9
    made = {}
    for task in TASKS:
        options = labelled_data(drawn, task, root / task)
        del options["holdout"], options["images"]
        made[task] = SimpleNamespace(
            reference=Weights().save(root / f"{task}.onnx", task),
            blind=blind.save(root / f"{task}-blind.onnx", task),
            labelled=options,
            unlabelled={name: options[name] for name in ("preprocess", "fit", "channel_order")}
            | {"data": options["data"], "labels": "none"},
            scenes=drawn,
        )
    return made


@pytest.fixture(scope="package")
def demo(fashion, tmp_path_factory):
    """The demo model with a sound int8 twin and a broken one, and 400 of its images."""
    root = tmp_path_factory.mktemp("demo")
    pixels, labels = (array[:400] for array in fashion)
    np.savez(root / "labelled.npz", x=pixels, y=labels)
    np.savez(root / "unlabelled.npz", x=pixels)
    calibration = fashion[0][-64:, None].astype(np.float32) / 255
    too_wide = {"TensorQuantOverrides": {"/7/Relu_output_0": [{"rmax": np.float32(2000)}]}}
    return SimpleNamespace(
        reference=DEMO_MODEL,
        sound=quantized(root / "sound.onnx", calibration),
        broken=quantized(root / "broken.onnx", calibration, extra_options=too_wide),
        data=root / "labelled.npz",
        unlabelled=root / "unlabelled.npz",
        pixels=pixels,
        labels=labels,
    )
