"""The contents of audit.json."""

import itertools
from typing import TYPE_CHECKING, Literal

from pydantic import ConfigDict, Field

from weaklink.data.labels.lookup import Class, class_index, class_or_nothing
from weaklink.data.schema import Preprocessing, Reading
from weaklink.decisions import AS_FOUND, NOTHING, NOTHING_NAME, TaskChoice, TaskName
from weaklink.layers import Channel, Layer, channel_name
from weaklink.outline import Outlined
from weaklink.schema import FORMAT, Interval, OfClass, Schema
from weaklink.statistics import wilson
from weaklink.tasks.words import Words, words_for

if TYPE_CHECKING:
    import networkx

EdgeWeight = Literal["flips", "pairs"]
Suppression = Literal["zero", "mean"]
# Left, top, right and bottom, in fractions of the model's input.
Box = tuple[float, float, float, float]
# A class is hardly known if this many tries show its recall to be under this share of the accuracy.
FEWEST_TRIES = 8
HARDLY_KNOWN = 0.5


class Identity(Schema):
    """What must be the same for saved progress to be used."""

    model: str
    output: str
    images: str = Field(title="images or names")
    labels: str
    preprocessing: Preprocessing | None
    layers: list[str]
    # "fills" is to values of the caller's own.
    suppression: Suppression | Literal["fills"]
    split: str = Field(title="split, which --seed and --holdout set")
    # Empty if the highest score wins, or a single one is cut at its middle.
    decision: str = ""
    # A hash of the caller's own fills.
    fills: str | None = None


class Edge(Schema):
    source: Channel
    target: Channel
    weight: int


class EdgeBlock(Schema):
    """A large tie: each source has an edge of this weight to each target."""

    sources: list[Channel]
    targets: list[Channel]
    weight: int

    @property
    def edges(self) -> list[Edge]:
        pairs = itertools.product(self.sources, self.targets)
        return [Edge(source=source, target=target, weight=self.weight) for source, target in pairs]


class Curve(Schema):
    """Accuracy as a growing share of a graph is turned off (the paper's Figure 3)."""

    fractions: list[float]
    accuracy: list[float]
    random_accuracy: list[float]
    # Its ends are the graph's own figures. Its shape between them is from this many of the scored images.
    images: int


class AgainstRandom(Schema):
    """So many of a graph's channels off, and as many random ones, on some of the scored images."""

    channels: int
    images: int
    # As in Graph.
    accuracy: float
    interval: Interval
    random_accuracy: float
    random_interval: Interval
    beats_random: bool


class Graph(Outlined):
    model_config = ConfigDict(frozen=True, populate_by_name=True, serialize_by_alias=True)

    channels: list[Channel]
    # The edges that are in no block.
    single_edges: list[Edge] = Field(validation_alias="edges", serialization_alias="edges")
    blocks: list[EdgeBlock] = Field(default_factory=list)
    # Why the graph is empty, and what would help.
    reason: str | None = None
    # With the graph's channels off, on the scored images.
    accuracy: float | None = None
    interval: Interval | None = None
    # With as many random channels off in each layer: the mean of the draws.
    random_accuracy: float | None = None
    random_interval: Interval | None = None
    random_accuracies: list[float] = Field(default_factory=list)
    beats_random: bool | None = None
    # If the graph and the random channels both leave the model at the floor: random parts of each.
    part: AgainstRandom | None = None
    # Per channel, the share of resamples of the swept images whose graph has it too.
    stability: list[float] = Field(default_factory=list)
    curve: Curve | None = None

    @property
    def edges(self) -> list[Edge]:
        """All of them, with each block spelled out."""
        return self.single_edges + [edge for block in self.blocks for edge in block.edges]

    def to_networkx(self) -> "networkx.DiGraph":
        """Nodes are (tensor, index), and edges have a `weight`."""
        import networkx

        graph = networkx.DiGraph()
        for channel in self.channels:
            graph.add_node(channel, layer=channel[0], channel=channel[1])
        graph.add_weighted_edges_from((x.source, x.target, x.weight) for x in self.edges)
        return graph


class Graphs(Outlined):
    violation: Graph
    correction: Graph
    total: Graph

    def by_name(self) -> dict[str, Graph]:
        return dict(self)

    def distinct(self) -> list[tuple[Channel, ...]]:
        """The channels of those that have any. The total graph is often one of the other two."""
        return list(dict.fromkeys(tuple(x.channels) for x in self.by_name().values() if x.channels))

    def by_kind(self) -> dict[str, Graph]:
        """The two that the total graph joins."""
        return {"violation": self.violation, "correction": self.correction}


class Effect(Schema):
    """What one channel, off alone, costs in accuracy."""

    channel: Channel
    # The share of images violated, less that corrected, weighted as the data is; and how many
    # swept or raced images that is from. An older record does not say: it is the swept ones.
    drop: float
    images: int | None = None
    # On a sample of the scored images. An older record has no intervals.
    zeroed: float
    mean: float
    zeroed_interval: Interval | None = None
    mean_interval: Interval | None = None


class RankedChannel(Schema):
    """One of the channels that cost most accuracy alone."""

    channel: Channel
    # As in Effect.
    drop: float
    images: int
    # 95%, for images like these.
    interval: Interval


class MetricChange(Schema):
    """On some of the scored images."""

    images: int
    before: float
    after: float


class Weakest(Outlined):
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
    # The worst single channels, the worst first, all on the same images. Empty in an older record.
    ranking: list[RankedChannel] = Field(default_factory=list)
    # The `drop` of the worst.
    max_drop: float
    # For any task but a classifier's, with labels: its usual figure with `worst_channels` off.
    metric: MetricChange | None = None

    @property
    def worst_channels(self) -> list[Channel]:
        """As many of the first as collapse the model, or else as do most harm."""
        return self.channels[: self.collapse or self.accuracy.index(min(self.accuracy)) + 1]


class LayerFlips(Schema):
    """The flipping channels of a layer (the paper's Table 3). Means are over flips."""

    tensor: str
    flips: int
    channels: int
    cosine: float | None
    value_ratio: float | None


class Confusion(Schema):
    """A true class and a class that it is taken for, in distinct images."""

    label: int
    other: int
    # Of all that were predicted, those that the untouched model gets wrong so.
    errors: int
    # Swept images that one channel turns from `label` to `other`, and from `other` back to `label`.
    violated: int
    corrected: int
    flips: int


class Confusions(Schema):
    """The leading pairs of the paper's Tables 4 and 5."""

    image_level: list[Confusion]
    feature_level: list[Confusion]
    # Pairs that never occur as an error, so that only the sweep reveals them.
    hidden: list[Confusion]
    hidden_pairs: int
    # Of violations and corrections, the shares whose pair does, and does not, occur as an error.
    seen_share: float | None
    hidden_share: float | None


class Mistake(Schema):
    other: int
    images: int


class Dependence(Schema):
    """A channel that one class alone depends on."""

    channel: Channel
    # With it off: how many of the class's right answers in the sweep turn wrong, and of how many;
    # and that share for all the other classes together.
    lost: int
    right: int
    others_share: float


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
    # For any task but a classifier's, the images are the predicted ones that hold the class. Then:
    # its objects, labels or regions; the decisions for it where there is none; and a segmenter's IoU.
    targets: int | None = None
    false: int | None = None
    iou: float | None = None
    depends_on: list[Dependence] = Field(default_factory=list)

    @property
    def tried(self) -> int:
        """How many images, objects, labels or regions the recall is of."""
        return self.predicted if self.targets is None else self.targets

    @property
    def recall_interval(self) -> Interval | None:
        return wilson(self.recall, self.tried) if self.recall is not None and self.tried else None


class ShortcutExample(Schema):
    image: str
    hash: str
    box: Box


class Shortcut(OfClass):
    """A patch that drags other images into a class when it is pasted on them."""

    # Those that pass it on, the strongest first.
    channels: list[Channel]
    # Where the first example has it, and whether others have it elsewhere.
    box: Box
    moves: bool
    examples: list[ShortcutExample]
    # Of so many pastings on images of other classes, the share that became the class; and that share
    # for the control that did most: other parts of the same images, or the same part of others.
    pasted: int
    dragged: float
    interval: Interval
    control: float
    # How many images that are predicted as the class were examined, how many of those carry the
    # patch, and how many of these keep the class when it is covered.
    examined: int
    carriers: int
    kept_when_covered: int


class ShortcutCoverage(Schema):
    """A search can prove a shortcut. It cannot show that there is none."""

    # How many of the classes that have images were searched, and on how many images each at most.
    searched: int
    classes: int
    images: int


class Metric(Schema):
    """A task's usual figure: mAP at 0.5, mean IoU or mean F1."""

    name: str
    value: float
    shipped: float | None


class Clean(Schema):
    """The untouched model on all the images that were predicted."""

    images: int
    accuracy: float
    # For a quantized or float16 model: in a default ONNX Runtime session, and how many decisions differ.
    shipped_accuracy: float | None = None
    shipped_differences: int | None = None
    # The rest is for any task but a classifier's. This is the accuracy of a model that ignores the image.
    chance: float | None = None
    # The confident objects, the labels that are on, or the predicted regions; those that the labels
    # hold, and how many of them are found; and the decisions that have no label.
    decisions: int | None = None
    targets: int | None = None
    found: int | None = None
    false: int | None = None
    metric: Metric | None = None


class Counts(Schema):
    images: int
    swept: int
    scored: int
    # Images that could be swept and were not, under --sample or --time-budget.
    unswept: int
    # The size of a plain random sample that is as precise as the weighted scored images.
    effective_scored: float | None = None
    suppressions: int
    violations: int
    corrections: int
    drifts: int


class Effort(Schema):
    """How the sweep ran, summed over every run that worked on it."""

    seconds: float = 0
    paths: list[str] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    skipped: int = 0
    near_ties: int = 0
    multiply_adds: int = 0


class AuditSettings(Schema):
    seed: int
    # A share, or the path of the held-out data.
    holdout: float | str | None
    sample: int | None
    time_budget: float | None
    images: bool
    input_shape: tuple[int, ...]
    input_range: Interval
    # As `folder.places` writes them; null for data that came from Python.
    model_path: str
    data_path: str | None
    # What the caller said about the task.
    task: TaskChoice = AS_FOUND


class AuditSummary(Schema):
    format: int = FORMAT
    task: TaskName = "classify"
    # With no labels the clean decisions stand in for them, and every accuracy is agreement with those.
    labelled: bool = True
    # The least score of a decision, and of a detector's candidate. They are 0 where there is none.
    threshold: float = 0
    candidate_threshold: float = 0
    identity: Identity
    settings: AuditSettings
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
    per_class: list[PerClass] = Field(default_factory=list)
    # Only those that were proven. The search is null if there was none, as for other tasks.
    shortcuts: list[Shortcut] = Field(default_factory=list)
    shortcut_search: ShortcutCoverage | None = None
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

    @property
    def is_stratified(self) -> bool:
        """Whether its samples are balanced by class."""
        return self.task == "classify" and self.labelled

    @property
    def failing_classes(self) -> list[PerClass]:
        """Those that the model hardly knows, the surest case first."""
        level = HARDLY_KNOWN * (self.clean.accuracy if self.clean else 0)
        bounds = {
            x.class_index: wilson(x.recall, x.tried)[1]
            for x in self.per_class
            if x.recall is not None and x.tried >= FEWEST_TRIES
        }
        failing = [x for x in self.per_class if bounds.get(x.class_index, 1) < level]
        return sorted(failing, key=lambda x: bounds[x.class_index])

    @property
    def words(self) -> Words:
        return words_for(self.task, self.labelled)

    @property
    def telling_graphs(self) -> dict[str, Graph]:
        """With no labels there are no corrections, so the total graph is the violation graph again."""
        return self.graphs.by_name() if self.labelled else {"violation": self.graphs.violation}

    @property
    def names(self) -> list[str]:
        """Of the classes, and last, so that -1 finds it, of nothing."""
        return [*self.classes, NOTHING_NAME]

    def class_number(self, wanted: Class) -> int:
        has_nothing = self.task in ("detect", "multi-label")
        return (class_or_nothing if has_nothing else class_index)(self.classes, wanted)

    def confusion_name(self, label: int, other: int) -> str:
        if label == NOTHING:
            return f"a false {self.names[other]}"
        return (
            f"a missed {self.names[label]}"
            if other == NOTHING
            else f"{self.names[label]} taken for {self.names[other]}"
        )

    def channel_name(self, channel: Channel) -> str:
        return channel_name(self.layers, channel)
