"""Each analysis against an answer known by construction, or an independent formula."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from oracle import Oracle
from support import DEMO_MODEL, class_flips, flat_images, two_layers
from weaklink.audit.confusion.accuracy_meter import AccuracyMeter
from weaklink.audit.confusion.curves import with_curves
from weaklink.audit.confusion.flips import pair_number
from weaklink.audit.confusion.graph_schema import Graph, Graphs
from weaklink.audit.confusion.graphs import build_graphs
from weaklink.audit.confusion.pairs import PairCounts
from weaklink.audit.confusion.scoring import score_graphs, with_parts
from weaklink.audit.confusion.stability import with_stability
from weaklink.audit.confusion.weakest import WeakestSearch
from weaklink.layers import Layer
from weaklink.tasks.classify.grader import class_outcomes

LAYERS = [
    Layer(
        tensor=name,
        name=name,
        axis=1,
        channels=50,
        shape=(50,),
        operator="Relu",
        default=True,
        cost=1,
    )
    for name in "ab"
]
EVERY = [(layer.tensor, index) for layer in LAYERS for index in range(50)]


def flips(*rows):
    """Make flips from rows of (layer, image, channel, label, before, after)."""
    return class_flips(*np.array(rows).T)


def fake(accuracy, count=100):
    """Make a meter for images of class 0, of which the first `accuracy(channels off)` stay right."""

    def credits(images, sets):
        return np.array([images["row"] < round(count * accuracy(set(off))) for off in sets], float)

    zeros = np.zeros(count, int)
    return AccuracyMeter(class_outcomes(np.arange(count), zeros, zeros, classes=10), zeros, credits)


def one_graph(channels):
    graph = Graph(channels=channels, edges=[])
    empty = Graph(channels=[], edges=[])
    return Graphs(violation=graph, correction=empty, total=graph)


def test_class_pairs_that_read_alike_as_text_stay_apart():
    found = flips((0, 0, 3, 1, 1, 11), (1, 1, 4, 11, 11, 1))
    assert build_graphs(found, LAYERS, "flips").violation.channels == []


def test_a_graph_beats_random_only_if_its_channels_are_special():
    own = [("a", 1), ("a", 2), ("b", 7)]
    special = score_graphs(
        one_graph(own), LAYERS, fake(lambda off: 0.1 if off == set(own) else 0.9), 0
    )
    assert special.total.accuracy == 0.1
    assert special.total.beats_random
    assert special.total.random_accuracy == pytest.approx(0.9)
    by_count = fake(lambda off: 1 - sum(0.3 if layer == "a" else 0.1 for layer, _ in off))
    plain = score_graphs(one_graph(own), LAYERS, by_count, 0).total
    assert plain.random_accuracies == [0.3] * 5
    assert plain.beats_random is False


def test_costly_draws_share_the_images_and_still_estimate_their_accuracy():
    own = [("a", 1), ("a", 2), ("b", 7)]
    hardness = np.random.default_rng(0).random(400)
    runs = []

    def scored(accuracy, passes):
        def credits(images, sets):
            runs.append(len(images) * len(sets))
            return np.array([hardness[images["row"]] < accuracy(set(x)) for x in sets], float)

        runs.clear()
        images = replace(fake(None, count=400), measure=credits)
        return score_graphs(one_graph(own), LAYERS, images, 0, passes).total

    def accuracy(off):
        return 0.3 if off == set(own) else 0.6 + max(index for _, index in off) % 5 / 15

    full = scored(accuracy, np.inf)
    brief = scored(accuracy, 400)
    assert sum(runs) == 400 + 5 * 80 + 320
    assert (full.random_images, brief.random_images) == (None, 80)
    assert (brief.accuracy, brief.interval) == (full.accuracy, full.interval)
    assert np.ptp(full.random_accuracies) > 0.1
    assert brief.random_accuracies == pytest.approx(full.random_accuracies, abs=0.05)
    assert brief.random_accuracy == pytest.approx(full.random_accuracy, abs=0.02)
    assert brief.beats_random
    assert not scored(lambda off: 0.7, 400).beats_random


def test_the_curve_of_equally_harmful_channels_is_a_straight_line():
    own = [("a", index) for index in range(5)]
    images = fake(lambda off: 1 - 0.2 * len(off & set(own)))
    scored = score_graphs(one_graph(own), LAYERS, images, 0)
    curve = with_curves(scored, LAYERS, images, 1e5, 0).violation.curve
    assert curve.accuracy == pytest.approx([1, 0.8, 0.6, 0.4, 0.2, 0])
    assert min(curve.random_accuracy) > 0.7
    # The first few images are the last to go wrong, and yet the ends are those of all.
    rough = with_curves(scored, LAYERS, images, 0, 0).violation
    assert rough.curve.images == 8
    assert rough.curve.random_accuracy[-1] == rough.random_accuracy


@pytest.mark.parametrize("is_special", [True, False])
def test_graphs_at_the_floor_are_told_from_random_by_their_parts(is_special):
    own = [("a", index) for index in range(24)]
    images = fake(lambda off: max(1 - 0.05 * len(off) - 0.1 * is_special * len(off & set(own)), 0))
    graph = with_parts(
        score_graphs(one_graph(own), LAYERS, images, 0), LAYERS, images, 1e4, 0
    ).total
    assert graph.accuracy == graph.random_accuracy == 0
    assert graph.beats_random is False
    assert graph.part.random_accuracy > 0.1
    assert graph.part.beats_random == is_special


def test_the_search_finds_a_pair_whose_second_is_harmless_alone():
    def accuracy(off):
        return (
            0
            if {("a", 0), ("b", 9)} <= off
            else 1 - 0.2 * len(off & {("a", 0), ("a", 1), ("a", 2)})
        )

    assert WeakestSearch(fake(accuracy), EVERY, LAYERS, 1e6).run() == [("a", 0), ("b", 9)]


def test_the_search_finds_channels_that_harm_only_all_together():
    needed = {("b", index) for index in range(6)}
    assert (
        set(WeakestSearch(fake(lambda off: 0 if needed <= off else 1), EVERY, LAYERS, 1e6).run())
        == needed
    )


def test_a_channel_that_rests_on_one_image_is_unstable():
    # Channel 1 wins only while image 0, with its many flips, is in the resample.
    rows = [(layer, 0, 1, 0, 0, after) for layer in (0, 1) for after in range(1, 500)]
    rows += [(layer, image, 2, 0, 0, 900) for layer in (0, 1) for image in range(1, 9)]
    graphs = build_graphs(flips(*rows), LAYERS, "flips")
    graph = with_stability(graphs, flips(*rows), LAYERS, 100, "flips", 0).violation
    assert graph.channels == [("a", 1), ("b", 1)]
    assert graph.stability == pytest.approx([1 - 0.99**100] * 2, abs=0.12)


def test_confusions_count_images_and_tell_seen_pairs_from_hidden_ones():
    found = flips(
        *[(0, 0, channel, 0, 0, 2) for channel in range(5)],
        (0, 1, 0, 0, 0, 1), (0, 2, 0, 0, 0, 1), (0, 3, 0, 0, 1, 0), (0, 3, 1, 0, 1, 2),
    )  # fmt: skip
    result = PairCounts.counted(
        found, Counter({int(pair_number(np.array(0), np.array(1))): 1}), np.ones(4)
    ).leading
    rows = [
        (x.label, x.other, x.errors, x.violated, x.corrected, x.flips) for x in result.feature_level
    ]
    assert rows == [(0, 1, 1, 2, 1, 3), (0, 2, 0, 1, 0, 5)]
    assert result.image_level == result.feature_level[:1]
    assert result.hidden == result.feature_level[1:]
    assert result.seen_share == 3 / 8
    assert result.hidden_share == 5 / 8


def test_a_channel_that_is_only_a_level_is_harmless_at_its_mean(client, tmp_path):
    # Blue is the same in every image, and class 2 wins without it.
    head = [[1, 0, 0], [0, 1, 0], [2, 2, -3]]
    model = two_layers(tmp_path / "m.onnx", np.eye(3), np.eye(3), head)
    x = flat_images(
        *[(1 + i / 99, 0.5, 2) for i in range(20)], *[(0.5, 1 + i / 99, 2) for i in range(20)]
    )
    weakest = client.audit(model, (x, [0] * 20 + [1] * 20), holdout=0.5).weakest
    assert weakest.channels[0] == ("a", 2)
    assert weakest.accuracy[0] == 0
    assert weakest.collapse == 1
    assert weakest.effects[0].drop == weakest.effects[0].zeroed == 1
    assert weakest.effects[0].mean == 0


@pytest.fixture
def demo(short_audit):
    return short_audit


def test_the_weakest_set_and_each_drop_are_what_the_whole_model_gives(demo, ready):
    oracle = Oracle(DEMO_MODEL, demo.layers)
    images = demo.images.to_pylist()

    def accuracy(split, off):
        rows = [int(image["image"]) for image in images if image["split"] == split]
        return np.mean(
            [oracle.scores(ready[0][row], off).argmax() == ready[1][row] for row in rows]
        )

    channels = demo.weakest.channels
    assert demo.weakest.accuracy == [
        accuracy("held_out", channels[: n + 1]) for n in range(len(channels))
    ]
    assert demo.weakest.accuracy[-1] < 0.25
    for row in demo.channels().take([0, 1, 70, 143]).to_pylist():
        lost = accuracy("swept", []) - accuracy("swept", [(row["layer"], row["channel"])])
        assert row["drop"] == pytest.approx(lost)


def test_the_tables_follow_from_the_saved_rows(demo):
    rows = demo.flips.to_pylist()
    images = {x["image"]: x for x in demo.images.to_pylist()}
    for found in demo.summary.layer_flips:
        own = [row for row in rows if row["layer"] == found.tensor]
        means = [np.mean([row[key] for row in own]) for key in ("cosine", "value_ratio")]
        assert [found.flips, found.cosine, found.value_ratio] == pytest.approx([len(own), *means])

    for side, (own, other) in zip(demo.pair(6, 0), [(6, 0), (0, 6)], strict=True):
        turned = {row["image"] for row in rows if (row["before"], row["after"]) == (own, other)}
        held = {
            k
            for k, x in images.items()
            if x["split"] == "swept" and x["prediction"] == own and x["label"] in (0, 6)
        }
        assert set(side.flipping) == turned
        assert set(side.steady) == held - turned
        assert side.flipping

    fragile = demo.fragile_images().to_pylist()
    per_image = Counter(row["image"] for row in rows)
    assert [x["margin"] for x in fragile] == sorted(
        x["margin"] for x in images.values() if x["label"] == x["prediction"]
    )
    assert all(
        x["flipping_channels"] == (per_image[x["image"]] if x["split"] == "swept" else None)
        for x in fragile
    )


@pytest.mark.usefixtures("quick_analyses")
def test_planted_wrong_labels_lead_the_suspects(client, ready):
    y = ready[1][:200].copy()
    planted = np.flatnonzero(y == 1)[:3]
    y[planted] = 9
    audit = client.audit(DEMO_MODEL, (ready[0][:200], y), layers="relu4", images=False)
    suspects = audit.suspect_labels()["image"].to_pylist()
    assert set(suspects[:3]) == set(map(str, planted))
