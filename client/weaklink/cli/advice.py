"""Add the flag that would help to an error's message."""

from weaklink.errors import (
    CudaUnusableError,
    NeedsBackgroundError,
    NeedsLayersError,
    NeedsMapScoresError,
    NeedsObjectnessError,
    NeedsScoresError,
    NeedsShapeError,
    NeedsTaskError,
    ShortOfMemoryError,
    UnknownLayerError,
    WeaklinkError,
)


def with_advice(error: WeaklinkError) -> str:
    return f"{error} {_advice(error)}".strip()


def _advice(error: WeaklinkError) -> str:
    match error:
        case NeedsShapeError():
            return "Pass it with --size, such as --size 224x224."
        case NeedsScoresError():
            return f"Pass --scores {error.suggestion or 'NAME'}."
        case NeedsTaskError():
            return f"Pass --task {error.suggestion or 'NAME'}."
        case NeedsObjectnessError():
            return "Pass --objectness yes, or --objectness no."
        case NeedsBackgroundError():
            return "Pass --background first, --background last, or --background none."
        case NeedsMapScoresError():
            return "Pass --map-scores probabilities, or --map-scores logits."
        case NeedsLayersError():
            return "Pick some from `weaklink layers MODEL --all`, and pass them with --layer."
        case UnknownLayerError():
            return "`weaklink layers MODEL --all` lists them."
        case ShortOfMemoryError():
            return "An audit takes a lower --memory."
        case CudaUnusableError():
            return "Pass --device cpu to use the CPU."
    return ""
