"""One typed function for each call of the service, and the transports that carry them.

Nothing outside this package knows the wire format.
"""

import os

os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # gRPC reads it on import.

from weaklink.remote.batches import UploadedModel, batch_size
from weaklink.remote.concept_calls import dissect, get_maps, intervene, perturb, sample, score
from weaklink.remote.decision_calls import decide, get_flips
from weaklink.remote.gradient_calls import get_class_maps, get_gradients, visualize
from weaklink.remote.model_calls import (
    compare_statistics,
    describe,
    get_activations,
    predict,
    summarize,
    suppress,
)
from weaklink.remote.sweep_calls import Speed, SweptBatch, estimate_sweep, sweep, sweep_rows

__all__ = [
    "Speed",
    "SweptBatch",
    "UploadedModel",
    "batch_size",
    "compare_statistics",
    "decide",
    "describe",
    "dissect",
    "estimate_sweep",
    "get_activations",
    "get_class_maps",
    "get_flips",
    "get_gradients",
    "get_maps",
    "intervene",
    "perturb",
    "predict",
    "sample",
    "score",
    "summarize",
    "suppress",
    "sweep",
    "sweep_rows",
    "visualize",
]
