"""What a worker holds an upload to."""

from dataclasses import dataclass

from weaklink_service.errors import LimitError


@dataclass(frozen=True)
class Limits:
    """Each field is the setting of the same name."""

    max_nodes: int = 50_000
    max_tensor_bytes: int = 2 << 30
    max_image_seconds: float = 20.0
    # 0 takes the device's default.
    batch_memory: int = 0
    max_memory: int = 8 << 30
    operator_domains: tuple[str, ...] = ("ai.onnx", "ai.onnx.ml", "com.microsoft")
    # These hand bytes from the model to a compiled runtime or a decoder.
    denied_operators: tuple[str, ...] = ("EPContext", "Snpe", "ImageDecoder")


def past_limit(what: str, setting: str, limit: object) -> LimitError:
    return LimitError(
        f"{what}; the server's limit is {limit}. "
        f"If the model is sound, raise WEAKLINK_{setting.upper()} on the server."
    )
