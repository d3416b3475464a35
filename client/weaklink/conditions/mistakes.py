"""What the code around a model can get wrong. Each function gives the preprocessing that results."""

from weaklink.data.images.geometry import FIT_FIELDS
from weaklink.data.schema import Preprocessing


def squashed(right: Preprocessing) -> Preprocessing:
    return _refitted(right, resize=right.size)


def padded(right: Preprocessing) -> Preprocessing:
    return _refitted(right, pad=True)


def _refitted(right: Preprocessing, **fit: object) -> Preprocessing:
    """Replaces the way in which an image is placed, and keeps the way in which it is resampled."""
    defaults = {field: Preprocessing.model_fields[field].default for field in FIT_FIELDS}
    return right.model_copy(update={**defaults, "sampling": right.sampling, **fit})


def unnormalised(right: Preprocessing) -> Preprocessing:
    """Leaves out the last step of the scaling: the mean and the deviation, or else the scale."""
    has_statistics = right.per_image or any(right.mean) or set(right.std) != {1}
    if has_statistics:
        return right.model_copy(update={"per_image": False, "mean": (0,), "std": (1,)})
    return right.model_copy(update={"scale": 1})
