"""A model of each task with random weights, and with enough channels for a screen to skip some."""

import numpy as np

from support import write_model

TASKS = ("classify", "multi-label", "detect", "segment")
WIDTH = 48
TRUNK = """c = Conv<pads = [1, 1, 1, 1]>(x, first)\n a = Relu(c)
    d = Conv<strides = [2, 2]>(a, second)\n b = Relu(d)\n map = Conv(b, head, bias)"""
POOLED = "p = GlobalAveragePool(map)\n f = Flatten(p)"
HEADS = {
    "classify": ("float[N, 5] y", f"{POOLED}\n y = Identity(f)"),
    "multi-label": ("float[N, 5] y", f"{POOLED}\n y = Sigmoid(f)"),
    "segment": ("float[N, 5, 4, 4] y", "y = Identity(map)"),
    "detect": (
        "float[N, 9, 16] y",
        """s = Sigmoid(map)\n moves = Conv(b, nudge)\n boxes = Add(moves, cells)
        both = Concat<axis = 1>(boxes, s)\n y = Reshape(both, table)""",
    ),
}


def images(count, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.normal(size=(count, 3, 1, 1)) + rng.normal(size=(count, 3, 8, 8))).astype("f")


def upload(client, folder, task):
    """Write and upload the task's model, with its layers `a` and `b` chosen."""
    rng = np.random.default_rng(1)
    # As in a trained model, some channels matter far more than others.
    sizes = rng.lognormal(0, 0.7, (2, WIDTH, 1, 1, 1))
    weights = {
        "first": rng.normal(0, 0.15, (WIDTH, 3, 3, 3)) * sizes[0],
        "second": rng.normal(0, 0.07, (WIDTH, WIDTH, 2, 2)) * sizes[1],
        "head": rng.normal(0, 0.2, (5, WIDTH, 1, 1)),
        "bias": np.full(5, -3.0 if task == "detect" else 0.0),
    }
    if task == "detect":
        rows, columns = np.indices((4, 4)) * 2.0 + 1
        weights["cells"] = np.stack([columns, rows, *np.full((2, 4, 4), 2.0)])
        weights["nudge"] = rng.normal(0, 0.005, (4, WIDTH, 1, 1))
        weights["table"] = np.array([0, 9, 16])
    outputs, head = HEADS[task]
    text = f"g (float[N, 3, 8, 8] x) => ({outputs}) {{ {TRUNK}\n {head} }}"
    path = write_model(folder / f"{task}.onnx", text, **weights)
    return client.upload(path, task=task).using(["a", "b"])
