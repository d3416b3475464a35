"""The contents of audit.json."""

import difflib
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, PositiveInt, ValidationError

from weaklink.errors import InputError

if TYPE_CHECKING:
    import networkx

FORMAT = 1
# A tensor name and an index.
Channel = tuple[str, int]
Interval = tuple[float, float]
EdgeWeight = Literal["flips", "pairs"]
Suppression = Literal["zero", "mean"]
Positive = Annotated[FiniteFloat, Field(gt=0)]


class Part(BaseModel):
    model_config = ConfigDict(frozen=True)


class OfClass(Part):
    model_config = ConfigDict(frozen=True, populate_by_name=True, serialize_by_alias=True)

    class_index: int = Field(validation_alias="class", serialization_alias="class")


def faults(error: ValidationError) -> str:
    return "; ".join(
        f"{'.'.join(map(str, fault['loc'][:2]))}: {fault['msg']}".lstrip(": ")
        for fault in error.errors()[:3]
    )


class Layer(Part):
    tensor: str
    name: str
    axis: int
    channels: int
    # For one image, without the batch axis.
    shape: tuple[int, ...]
    operator: str
    default: bool
    # Multiply-adds from here to the scores, for one image.
    cost: int
    dtype: str = "float32"
    # The stored value that means zero: a quantized layer's zero point.
    zero: float = 0

    @property
    def size(self) -> tuple[int, ...]:
        """The shape without its channels."""
        return self.shape[: self.axis - 1] + self.shape[self.axis :]


def find_layer(layers: Sequence[Layer], name: str | Layer) -> Layer:
    """By tensor name or short name."""
    name = name.tensor if isinstance(name, Layer) else str(name)
    known = {layer.name: layer for layer in layers} | {layer.tensor: layer for layer in layers}
    if name not in known:
        hint = "".join(f" Did you mean {x!r}?" for x in difflib.get_close_matches(name, known, 1))
        raise InputError(
            f"There is no layer {name!r}.{hint} `weaklink layers MODEL --all` lists them."
        )
    return known[name]


def find_channel(layers: Sequence[Layer], channel: Channel | str) -> tuple[Layer, int]:
    if isinstance(channel, str):
        if not (match := re.fullmatch(r"(.+)\[(\d+)\]", channel)):
            raise InputError(
                f"{channel!r} is not a channel. Write (layer, index), or layer[index]."
            )
        channel = match[1], int(match[2])
    layer = find_layer(layers, channel[0])
    index = channel[1]
    if not 0 <= index < layer.channels:
        raise InputError(
            f"The layer {layer.name!r} has no channel {index}: they run from 0 to {layer.channels - 1}."
        )
    return layer, index


class Preprocessing(Part):
    """Resize, crop the centre to `size`, order the channels, then (x * scale - mean) / std."""

    name: str
    size: tuple[PositiveInt, ...] = ()
    # The short side, or height and width. None resizes just enough to cover `size`.
    resize: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"] = (
        "bilinear"
    )
    # Resize so that the whole image fits, and pad it with black.
    pad: bool = False
    # Resize with no antialiasing, with pixels placed as this mode of ONNX's Resize places them.
    sampling: Literal["half_pixel", "asymmetric", "align_corners"] | None = None
    # In images that are not 8-bit, the stored value that becomes 255. None is 65,535.
    white: Positive | None = None
    channel_order: Literal["rgb", "bgr"] = "rgb"
    scale: Positive = 1
    mean: tuple[FiniteFloat, ...] = (0,)
    std: tuple[Positive, ...] = (1,)
    # Each image's own mean and deviation instead.
    per_image: bool = False


def changed_fields(old: BaseModel, new: BaseModel) -> list[str]:
    """Of two runs' settings. A preprocessing is the same under any name."""

    def compared(value: object) -> object:
        return value.model_copy(update={"name": ""}) if isinstance(value, Preprocessing) else value

    return [key for key, value in new if compared(value) != compared(getattr(old, key))]


class Fact(Part):
    value: str
    # How it is known.
    source: str


class Reading(Part):
    """How the model and the data were read, in words."""

    output: Fact
    size: Fact
    geometry: Fact
    scaling: Fact
    # Null unless three channels of pixels were read.
    channel_order: Fact | None
    classes: Fact

    def rows(self) -> list[tuple[str, str, str]]:
        """(title, value, source)"""
        titles = ("Output", "Input size", "Geometry", "Scaling", "Channels", "Classes")
        facts = zip(titles, dict(self).values(), strict=True)
        return [(title, fact.value, fact.source) for title, fact in facts if fact]


class Identity(Part):
    """What must be the same for saved progress to be used."""

    model: str
    output: str
    images: str
    labels: str
    preprocessing: Preprocessing | None
    layers: list[str]
    # "fills" is to values of the caller's own.
    suppression: Suppression | Literal["fills"]
    split: str
    # Empty if the highest score wins, or a single one is cut at its middle.
    decision: str = ""
    # A hash of the caller's own fills.
    fills: str | None = None


class Edge(Part):
    source: Channel
    target: Channel
    weight: int


class Curve(Part):
    """Accuracy as a growing share of a graph is turned off (the paper's Figure 3)."""

    fractions: list[float]
    accuracy: list[float]
    random_accuracy: list[float]
    # It is drawn from this many of the scored images.
    images: int


class Graph(Part):
    channels: list[Channel]
    edges: list[Edge]
    # Why the graph is empty, and what would help.
    reason: str | None = None
    # With the graph's channels off, on the scored images.
    accuracy: float | None = None
    interval: Interval | None = None
    # With as many random channels off in each layer: the mean of the draws.
    random_accuracy: float | None = None
    random_interval: Interval | None = None
    random_accuracies: list[float] = []
    beats_random: bool | None = None
    # Per channel, the share of resamples of the swept images whose graph has it too.
    stability: list[float] = []
    curve: Curve | None = None

    def to_networkx(self) -> "networkx.DiGraph":
        """Nodes are (tensor, index), and edges have a `weight`."""
        import networkx

        graph = networkx.DiGraph()
        for channel in self.channels:
            graph.add_node(channel, layer=channel[0], channel=channel[1])
        graph.add_weighted_edges_from((x.source, x.target, x.weight) for x in self.edges)
        return graph


class Graphs(Part):
    violation: Graph
    correction: Graph
    total: Graph

    def by_name(self) -> dict[str, Graph]:
        return dict(self)


class Effect(Part):
    """What one channel, off alone, costs in accuracy."""

    channel: Channel
    # From the sweep: the share of images violated, less that corrected, weighted as the data is.
    drop: float
    # On a sample of the scored images.
    zeroed: float
    mean: float


class Weakest(Part):
    """The shortest ordered set that was found to collapse the model, or the most harmful one."""

    channels: list[Channel]
    # On the scored images, after the first, the first two, and so on.
    accuracy: list[float]
    # At or below this accuracy, the model has lost nine tenths of its lead over chance.
    collapse_level: float
    # How many of the channels that takes; null if all of them are not enough.
    collapse: int | None
    search_images: int
    # The set's first channels, then the worst single ones; and the size of their sample.
    effects: list[Effect]
    effect_images: int
    # The largest `drop` of any channel.
    max_drop: float


class LayerFlips(Part):
    """The flipping channels of a layer (the paper's Table 3). Means are over flips."""

    tensor: str
    flips: int
    channels: int
    cosine: float | None
    value_ratio: float | None


class Confusion(Part):
    """A true class and a class that it is taken for, in distinct swept images."""

    label: int
    other: int
    # Images that the untouched model gets wrong so.
    errors: int
    # Images that one channel turns from `label` to `other`, and from `other` back to `label`.
    violated: int
    corrected: int
    flips: int


class Confusions(Part):
    """The leading pairs of the paper's Tables 4 and 5."""

    image_level: list[Confusion]
    feature_level: list[Confusion]
    # Pairs that never occur as an error, so that only the sweep reveals them.
    hidden: list[Confusion]
    hidden_pairs: int
    # Of violations and corrections, the shares whose pair does, and does not, occur as an error.
    seen_share: float | None
    hidden_share: float | None


class Mistake(Part):
    other: int
    images: int


class PerClass(OfClass):
    # In all the data; of those, not held out; and predicted, which only a time budget limits.
    images: int
    sweepable: int
    predicted: int
    recall: float | None
    # For a quantized or float16 model, in a default ONNX Runtime session.
    shipped_recall: float | None
    # The classes that the untouched model most often takes it for.
    confusions: list[Mistake]


class Clean(Part):
    """The untouched model on all the images that were predicted."""

    images: int
    accuracy: float
    # For a quantized or float16 model: in a default ONNX Runtime session, and how many decisions differ.
    shipped_accuracy: float | None = None
    shipped_differences: int | None = None


class Counts(Part):
    images: int
    swept: int
    scored: int
    # Images that could be swept and were not, under --sample or --time-budget.
    unswept: int
    suppressions: int
    violations: int
    corrections: int
    drifts: int


class Effort(Part):
    """How the sweep ran, summed over every run that worked on it."""

    seconds: float = 0
    paths: list[str] = []
    notes: list[str] = []
    skipped: int = 0
    near_ties: int = 0
    multiply_adds: int = 0


class Settings(Part):
    seed: int
    # A share, or the path of the held-out data.
    holdout: float | str | None
    sample: int | None
    time_budget: float | None
    images: bool
    input_shape: tuple[int, ...]
    input_range: Interval
    # As `record.places` writes them; null for data that came from Python.
    model_path: str
    data_path: str | None


class Summary(Part):
    format: int = FORMAT
    identity: Identity
    settings: Settings
    # Null in a record that is older than this key.
    reading: Reading | None = None
    # By part: "" is the ONNX file, and the others are its external data.
    model_hashes: dict[str, str]
    versions: dict[str, str]
    device: str
    classes: list[str]
    # "quantized", "float16" or empty.
    low_precision: str = ""
    layers: list[Layer]
    # The tensors that the model's default layers are. Null, like `clean`, in an older record.
    default_layers: list[str] | None = None
    clean: Clean | None = None
    per_class: list[PerClass] = []
    # What suppressed channels became, by tensor, unless that was zero.
    fills: dict[str, list[float]]
    counts: Counts
    # Whether the scored images are the swept ones.
    in_sample: bool
    accuracy: float
    accuracy_interval: Interval
    edge_weight: EdgeWeight
    graphs: Graphs
    weakest: Weakest
    layer_flips: list[LayerFlips]
    confusions: Confusions
    sweep: Effort
    # The time of the last run's other steps, by name.
    seconds: dict[str, float]
    notes: list[str]
    warnings: list[str]

    def channel_name(self, channel: Channel) -> str:
        return f"{find_layer(self.layers, channel[0]).name}[{channel[1]}]"
