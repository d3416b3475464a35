"""What a comparison records about the causes of a loss, and about their cures.

A *divergence* says how far a model's scores are from the reference's on an image. It is close to
the Kullback-Leibler divergence, in nats for each decision, and it is 0 for the same scores.
"""

from typing import Literal

from pydantic import Field

from weaklink.schema import Schema

CauseKind = Literal[
    "outlying_channels",
    "clipping",
    "wide_range",
    "shared_scale",
    "coarse_steps",
    "rounded_weights",
    "rounded_constant",
    "saturation",
    "float16_overflow",
    "float16_rounding",
    "different_weights",
    "different_bias",
    "different_constant",
    "different_operator",
]
CureKind = Literal[
    "range",
    "level",
    "unsigned",
    "channel_ranges",
    "settings",
    "remove",
    "reference",
    "half_reference",
]


class Cause(Schema):
    """One place at which the candidate differs from the reference, and does harm."""

    # The tensor is named as in the reference.
    tensor: str
    kind: CauseKind
    # This is its share of the divergence that all the suspects cause, when each acts alone.
    share: float
    # This is the divergence that it causes when it is the reference's only change.
    divergence: float
    # These are whole sentences: what is wrong, and what to do about it when converting again.
    problem: str
    advice: str
    # The channels that set the range, if the kind is "outlying_channels".
    channels: list[int] = Field(default_factory=list)
    # A quantizer must leave these nodes of the reference alone for the cause to go.
    nodes: list[str] = Field(default_factory=list)


class TensorError(Schema):
    """How far one tensor is from the reference's: the error's norm over the tensor's norm.

    An error is None where the candidate's values are not finite.
    """

    tensor: str
    # This is the error when the candidate runs from the image on.
    error: float | None
    # This is the error that arises at this tensor, when all before it is the reference's.
    local_error: float | None


class Diagnosis(Schema):
    """Where a candidate's loss comes from."""

    # The worst comes first.
    causes: list[Cause] = Field(default_factory=list)
    # These are the candidate's mean divergence, and what is left with all the causes undone.
    # They are None if the two files' outputs cannot be compared value by value.
    divergence: float | None
    divergence_left: float | None
    # Undoing the causes together brings the scores back to the reference's, or nearly.
    is_complete: bool
    # The matched tensors come in the order of the network, each once.
    errors: list[TensorError] = Field(default_factory=list)
    # These are the nodes of all the causes. A fault that is no rounding adds none.
    nodes_to_exclude: list[str] = Field(default_factory=list)
    # This is a sentence or two if there is no cause, or the causes explain only a part.
    note: str = ""

    @property
    def is_of_float16(self) -> bool:
        """Whether the nodes are to be kept from a cast to float16, and not from a quantizer."""
        return any(cause.kind in ("float16_overflow", "float16_rounding") for cause in self.causes)

    @property
    def onnxruntime_argument(self) -> str:
        """The nodes to exclude, as ONNX Runtime's `quantize_static` or `convert_float_to_float16` takes them."""
        keyword = "node_block_list" if self.is_of_float16 else "nodes_to_exclude"
        return f"{keyword}={self.nodes_to_exclude!r}"

    @property
    def nncf_argument(self) -> str:
        """The nodes to exclude, as an argument of `nncf.quantize`."""
        return f"ignored_scope=nncf.IgnoredScope(names={self.nodes_to_exclude!r})"


class AppliedCure(Schema):
    """One change that a mended file has."""

    # The tensor is named as in the reference.
    tensor: str
    kind: CureKind
    # This says what was done, as in "a range for each channel's weights".
    description: str
