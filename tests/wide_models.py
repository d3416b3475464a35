"""A model of each task with random weights, and with enough channels for a screen to skip some."""

import numpy as np

from support import write_model

TASKS = ("classify", "multi-label", "detect", "segment")
WIDTH = 48
TRUNK = """c = Conv(image, first)\n a = Relu(c)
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
    """The left and the right half of each have a colour of their own."""
    rng = np.random.default_rng(seed)
    halves = rng.normal(size=(count, 3, 1, 2)).repeat(4, axis=3)
    return (1.5 * halves + rng.normal(0, 0.03, (count, 3, 8, 8))).astype("f")


def write(folder, task):
    rng = np.random.default_rng(1)
    # As in a trained model, some channels matter far more than others.
    sizes = rng.lognormal(0, 0.7, (2, WIDTH, 1, 1, 1))
    weights = {
        "first": rng.normal(0, 0.4, (WIDTH, 3, 1, 1)) * sizes[0],
        "second": rng.normal(0, 0.07, (WIDTH, WIDTH, 2, 2)) * sizes[1],
        "head": rng.normal(0, 0.2, (5, WIDTH, 1, 1)),
        "bias": np.full(5, -1.0 if task == "detect" else 0.0),
    }
    if task == "detect":
        # The boxes are so tall that those of one column of cells are one object.
        rows, columns = np.indices((4, 4)) * 2.0 + 1
        weights["cells"] = np.stack([columns, rows, np.full((4, 4), 3.0), np.full((4, 4), 24.0)])
        weights["nudge"] = rng.normal(0, 0.005, (4, WIDTH, 1, 1))
        weights["table"] = np.array([0, 9, 16])
    outputs, head = HEADS[task]
    text = f"g (float[N, 3, 8, 8] image) => ({outputs}) {{ {TRUNK}\n {head} }}"
    return write_model(folder / f"{task}.onnx", text, **weights)


def upload(client, folder, task):
    """Write and upload the task's model, with its layers `a` and `b` chosen."""
    return client.upload(write(folder, task), task=task).using(["a", "b"])
