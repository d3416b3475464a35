"""Every number that depends on the device, and how closely two ways to run a model must agree."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Tolerances:
    """Each is a largest difference, as a share of the largest value that is expected."""

    # The whole model with its masks all open, against the untouched file.
    masks: float
    # A chain against the whole model.
    chain: float
    # A rewritten segment against the plain one.
    rewrite: float
    # The forward half of a gradient against the whole model.
    gradient: float
    # Two scores that are this close are a near tie, which the whole model settles.
    near_tie: float
    # The same, when the whole model has run them in a batch. Such rows are then run alone.
    batched_near_tie: float


FLOAT32 = Tolerances(
    masks=1e-3, chain=1e-4, rewrite=3e-4, gradient=1e-4, near_tie=1e-4, batched_near_tie=1e-5
)
FLOAT16 = Tolerances(
    masks=2e-2, chain=1e-2, rewrite=3e-4, gradient=5e-2, near_tie=4e-3, batched_near_tie=1e-3
)
# On another number of threads, a quantized value can round to the next step.
QUANTIZED_MASKS = 0.1
# Scores within this many times a path's measured error are a near tie too.
SAFETY = 16


def tolerances_for(is_float16: bool, is_quantized: bool) -> Tolerances:
    tolerances = FLOAT16 if is_float16 else FLOAT32
    return replace(tolerances, masks=QUANTIZED_MASKS) if is_quantized else tolerances


@dataclass(frozen=True)
class Profile:
    """How to use one kind of device well."""

    # The memory for batches, unless the caller or the server's settings give another.
    default_memory: int
    # The largest tensor of one batch. A CPU's should stay in cache, and a GPU's should be large
    # enough to hide the launches of its kernels.
    batch_bytes: int
    # The largest weights of which another copy is worth keeping, to settle near ties in batches.
    spare_weight_bytes: int
    # The results for untouched images that are remembered, by a model and again by its chain.
    remembered_bytes: int
    # The forward values that one batch of a gradient may hold.
    gradient_batch_bytes: int
    # The rows that Winograd's matrix products need, to repay reading its larger weights.
    winograd_rows: int
    # Enough multiply-adds to time a plain segment by.
    timed_multiply_adds: float
    # What clients are told to put in one call, so that none holds the device for long.
    call_multiply_adds: int
    call_targets: int
    call_bytes: int
    # The most models that stay loaded, unless the server's settings give another number.
    resident_models: int


# A CPU has a lane for each core, up to this many.
MOST_LANES = 16
CPU = Profile(
    default_memory=1 << 30,
    batch_bytes=2 << 20,
    spare_weight_bytes=16 << 20,
    remembered_bytes=128 << 20,
    gradient_batch_bytes=8 << 20,
    winograd_rows=256,
    timed_multiply_adds=4e9,
    call_multiply_adds=4 * 10**12,
    call_targets=8,
    call_bytes=8 << 20,
    resident_models=32,
)
CUDA = Profile(
    default_memory=8 << 30,
    batch_bytes=256 << 20,
    spare_weight_bytes=1 << 30,
    # A GPU runs an image sooner than the host hashes it.
    remembered_bytes=0,
    gradient_batch_bytes=1 << 30,
    winograd_rows=4096,
    timed_multiply_adds=1e12,
    call_multiply_adds=10**14,
    call_targets=64,
    call_bytes=64 << 20,
    resident_models=8,
)
PROFILES = {"cpu": CPU, "cuda": CUDA}
