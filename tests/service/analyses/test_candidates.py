"""A candidate is fed and read as its reference is, and computes just what its file does."""

import numpy as np
import onnx
import pytest

import conversions
import scenes
from candidate_runs import classes_of, described, paired, shipped
from heads import BEST_ROWS, GRID, as_inputs, squares_in_cells, write_head
from random_graphs import RandomGraph
from random_heads import DETECTORS, RandomSegmenter, RandomTagger
from support import DEMO_MODEL, demo_with, quantized, two_layers, write_model
from weaklink import errors
from weaklink.decisions import NOTHING
from weaklink_service.analyses import timing
from weaklink_service.engine import shipped as shipped_file

SQUARES = as_inputs(squares_in_cells(6)[0])
PROBABILITIES = {"after": "p = Softmax(scores)", "gives": "float[N, 10] p"}
LABEL_ONLY = {"after": "label = ArgMax<axis = 1>(scores)", "gives": "int64[N, 1] label"}
LISTS = GRID + "table = Identity(corners)\n" + BEST_ROWS
LIST_OUTPUTS = ["float[N, 8, 4] boxes", "float[N, 8, 1] score", "float[N, 8, 1] label"]


@pytest.fixture
def clothes(ready):
    return ready[0][:24]


def changed(path, change):
    """Save a changed copy beside a model."""
    target = path.with_name(f"changed_{path.name}")
    onnx.save(change(onnx.load(path)), target)
    return target


def plain_run(path, images):
    """Give the first output of a default session, which no code of weaklink's has touched."""
    session = conversions.session(onnx.load(path))
    name = session.get_inputs()[0].name
    return np.concatenate([session.run(None, {name: image[None]})[0] for image in images])


def scores_of(model, images):
    return np.stack([decisions.scores for decisions in shipped(model, images)])


def assert_same_decisions(model, path, images, tolerance=1e-4):
    pairs = zip(shipped(paired(model, path), images), shipped(model, images), strict=True)
    for got, expected in pairs:
        assert got.classes.tolist() == expected.classes.tolist()
        assert np.array_equal(got.pixels, expected.pixels)
        assert got.scores == pytest.approx(expected.scores, abs=tolerance)
        assert got.boxes == pytest.approx(expected.boxes, abs=tolerance)


def renamed_and_reordered(model):
    model = conversions.renamed(model)
    model.graph.output.reverse()
    return model


@pytest.mark.parametrize("seed", [0, *(pytest.param(x, marks=pytest.mark.slow) for x in (1, 2, 3))])
@pytest.mark.parametrize("kind", [RandomGraph, RandomTagger, RandomSegmenter, *DETECTORS])
def test_a_twin_with_other_names_decides_as_the_reference_does(client, tmp_path, kind, seed):
    graph = kind([seed, *kind.__name__.encode()])
    path = graph.save(tmp_path / "m.onnx")
    model = client.upload(path, shape=graph.shape, task=getattr(graph, "named", "") or None)
    images = graph.images(3).astype(graph.dtype)
    tolerance = 1e-2 if graph.float == np.float16 else 1e-4
    assert_same_decisions(model, changed(path, renamed_and_reordered), images, tolerance)


@pytest.mark.parametrize(
    ("conversion", "form"),
    [("qdq", "QDQ"), ("qoperator", "QOperator"), ("dynamic", "dynamic"), ("float16", "float16"), ("re-exported", "float")],
)  # fmt: skip
def test_each_form_is_named_and_gives_its_own_scores(client, clothes, tmp_path, conversion, form):
    path = demo_with(tmp_path / "m.onnx", **PROBABILITIES)
    candidate = changed(path, lambda model: conversions.FORMS[conversion](model, clothes[:4]))
    pair = paired(client.upload(path), candidate)
    files = described(pair, clothes)
    assert files.reference.form == "float"
    assert files.candidate.form == form
    assert files.candidate.has_float16 == (form == "float16")
    assert files.candidate.bytes == candidate.stat().st_size
    assert np.array_equal(pair.predict(clothes), plain_run(candidate, clothes))


@pytest.mark.parametrize("form", ["qdq", "qoperator"])
def test_scores_inside_a_quantized_file_are_those_that_it_decides_by(
    client, clothes, tmp_path, form
):
    path = demo_with(tmp_path / "m.onnx", **LABEL_ONLY)

    def convert(model):
        return conversions.renamed(conversions.FORMS[form](model, clothes[:4]))

    candidate = changed(path, convert)
    model = client.upload(path)
    pair = paired(model, candidate)
    assert classes_of(pair, clothes) == plain_run(candidate, clothes).tolist()
    scores = scores_of(pair, clothes)
    assert np.abs(scores - scores_of(model, clothes)).mean() < 0.5
    # They lie on the quantizer's steps, so they were taken after it.
    steps = np.diff(np.unique(scores))
    assert steps / steps.min() == pytest.approx(np.round(steps / steps.min()), abs=0.01)


def test_a_quantizer_after_the_tasks_logits_counts(client, tmp_path):
    """The reference is read before its sigmoid, and the candidate's fault comes after it."""
    path = scenes.tagger(tmp_path / "m.onnx")

    def clip_by_hand(model):
        model.graph.node[-1].output[0] = "unclipped"
        model.graph.node.extend(
            onnx.parser.parse_graph(
                """g () => () { step = Constant<value = float {0.001}>()
                q = QuantizeLinear(unclipped, step)\n tags = DequantizeLinear(q, step) }"""
            ).node
        )
        return model

    model = client.upload(path)
    assert all(classes_of(model, SQUARES))
    pair = paired(model, changed(path, clip_by_hand))
    assert not any(classes_of(pair, SQUARES))
    assert scores_of(pair, SQUARES).max() == pytest.approx(0.255)


def test_an_output_of_integers_is_dequantized(client, clothes, tmp_path):
    whole = quantized(tmp_path / "q.onnx", clothes[:4], form="QOperator")

    def without_last_node(model):
        last = model.graph.node.pop()
        integers = onnx.helper.make_tensor_value_info(last.input[0], onnx.TensorProto.UINT8, None)
        model.graph.output[0].CopyFrom(integers)
        return model

    pair = paired(client.upload(DEMO_MODEL), changed(whole, without_last_node))
    assert pair.predict(clothes) == pytest.approx(plain_run(whole, clothes), abs=1e-5)


def test_logits_and_probabilities_stand_in_for_each_other(client, clothes, tmp_path):
    with_softmax = demo_with(tmp_path / "m.onnx", **PROBABILITIES)
    model = client.upload(with_softmax)
    assert_same_decisions(model, DEMO_MODEL, clothes)
    assert "It gives logits, where" in described(paired(model, DEMO_MODEL), clothes).notes[-1]
    logits = scores_of(paired(client.upload(DEMO_MODEL), with_softmax), clothes)
    assert np.exp(logits) == pytest.approx(scores_of(model, clothes), abs=1e-5)


def test_a_softmax_that_is_written_out_is_not_applied_again(client, clothes, tmp_path):
    model = client.upload(demo_with(tmp_path / "m.onnx", **PROBABILITIES))
    after = "e = Exp(scores)\n total = ReduceSum(e, one)\n p = Div(e, total)"
    candidate = demo_with(tmp_path / "c.onnx", after=after, gives="float[N, 10] p", one=[1])
    assert_same_decisions(model, candidate, clothes)
    assert described(paired(model, candidate), clothes).notes == []


def test_a_file_that_gives_only_its_class_is_read_by_its_own_head(client, clothes, tmp_path):
    model = client.upload(demo_with(tmp_path / "m.onnx", **PROBABILITIES))
    assert_same_decisions(model, demo_with(tmp_path / "c.onnx", **LABEL_ONLY), clothes)


def test_a_candidate_may_take_float16_and_a_fixed_batch(client, clothes, tmp_path):
    takes = "float16[4, 1, 28, 28] half"
    candidate = demo_with(tmp_path / "c.onnx", before="image = Cast<to = 1>(half)", takes=takes)
    model = client.upload(DEMO_MODEL)
    assert_same_decisions(model, candidate, clothes[:5], tolerance=0.05)
    assert described(paired(model, candidate), clothes).notes == [
        "It takes float16, and the reference float32.",
        "Its batch size is fixed at 4.",
    ]
    assert_same_decisions(client.upload(candidate), DEMO_MODEL, clothes[:5], tolerance=0.05)


def test_a_batch_that_is_written_into_the_nodes_is_found(client, clothes, tmp_path):
    before = "image = Reshape(given, three)"
    takes = "float[N, 1, 28, 28] given"
    candidate = demo_with(tmp_path / "c.onnx", before=before, takes=takes, three=[3, 1, 28, 28])
    assert_same_decisions(client.upload(DEMO_MODEL), candidate, clothes[:2])


def test_lists_of_one_shape_are_told_apart_by_their_values(client, tmp_path):
    path = write_head(tmp_path / "m.onnx", ", ".join(LIST_OUTPUTS), LISTS)
    model = client.upload(path)
    assert all(classes_of(model, SQUARES))
    assert_same_decisions(model, changed(path, renamed_and_reordered), SQUARES)


def test_a_detector_is_read_after_its_own_selection(client, tmp_path):
    outputs = ", ".join(LIST_OUTPUTS)
    model = client.upload(write_head(tmp_path / "m.onnx", outputs, LISTS))
    one_class_on = LISTS.replace("label = Cast", "right = Cast") + "label = Add(right, one)"
    candidate = write_head(tmp_path / "c.onnx", outputs, one_class_on, one=1.0)
    # The last class becomes one that does not exist, which is no object.
    assert classes_of(paired(model, candidate), SQUARES) == [[1], [2], []] * 2


def test_detectors_with_other_heads_can_be_compared(client, tmp_path):
    dense = scenes.detector(tmp_path / "dense.onnx")
    listed = write_head(tmp_path / "listed.onnx", ", ".join(LIST_OUTPUTS), LISTS)
    assert_same_decisions(client.upload(dense), listed, SQUARES)
    assert_same_decisions(client.upload(listed), dense, SQUARES)


def test_a_coarser_map_is_brought_to_the_references_size(client, tmp_path):
    path = scenes.segmenter(tmp_path / "m.onnx")

    def with_stride(model):
        model.graph.node[-1].attribute.append(onnx.helper.make_attribute("strides", [2, 2]))
        model.graph.output[0].type.tensor_type.ClearField("shape")
        return model

    assert_same_decisions(client.upload(path), changed(path, with_stride), SQUARES)


def test_a_model_that_was_trained_apart_is_read_as_it_is(client, clothes, tmp_path):
    text = "g (float[N, 1, 28, 28] x) => (float[N, 10] y) { f = Flatten(x)\n y = MatMul(f, w) }"
    weights = np.random.default_rng(0).normal(size=(784, 10))
    candidate = write_model(tmp_path / "c.onnx", text, w=weights)
    pair = paired(client.upload(DEMO_MODEL), candidate)
    assert np.array_equal(pair.predict(clothes), plain_run(candidate, clothes))


@pytest.mark.parametrize(
    ("difference", "message"),
    [
        ({"before": "image = MaxPool<kernel_shape = [5, 5]>(x)", "takes": "float[N, 1, 32, 32] x"}, "shape 1x32x32, and the reference is fed 1x28x28"),
        ({"before": "image = Cast<to = 1>(x)", "takes": "uint8[N, 1, 28, 28] x"}, "takes uint8 values, and the reference takes float32"),
        ({"after": "y = MatMul(scores, w)", "gives": "float[N, 4] y", "w": np.ones((10, 4))}, "It has 4 classes, and the reference has 10"),
        ({"after": "y = Sigmoid(scores)", "gives": "float[N, 10] y"}, "come from a sigmoid, and the reference's are read as a softmax's"),
        ({"after": "y = Reshape(scores, table)", "gives": "float[N, 2, 5] y", "table": [0, 2, 5]}, r"no such output \(outputs: y \[1, 2, 5\]\)"),
        ({"after": "y = Cast<to = 6>(scores)", "gives": "int32[N, 10] y"}, "y holds int32 with no scale"),
    ],
)  # fmt: skip
def test_a_refusal_names_the_difference(client, clothes, tmp_path, difference, message):
    model = client.upload(demo_with(tmp_path / "m.onnx", **PROBABILITIES))
    pair = paired(model, demo_with(tmp_path / "c.onnx", **difference))
    with pytest.raises(errors.InputError, match=f"^The candidate cannot stand in .*{message}"):
        described(pair, clothes)


def test_another_task_and_a_damaged_file_are_refused(client, tmp_path):
    model = client.upload(scenes.detector(tmp_path / "m.onnx"))
    with pytest.raises(errors.InputError, match="'segment', and the reference's is 'detect'"):
        described(paired(model, scenes.segmenter(tmp_path / "c.onnx")), SQUARES)
    (tmp_path / "c.onnx").write_text("no model")
    with pytest.raises(errors.InputError, match=r"^The candidate .* is not an ONNX file"):
        described(paired(model, tmp_path / "c.onnx"), SQUARES)


def with_first_weights(value):
    def change(model):
        (leads,) = (x for x in model.graph.initializer if x.name == "leads")
        leads.CopyFrom(onnx.numpy_helper.from_array(np.full(leads.dims, value, "f"), "leads"))
        return model

    return change


@pytest.mark.parametrize("write", [scenes.detector, scenes.segmenter, scenes.tagger])
def test_what_is_not_finite_or_has_collapsed_is_a_result(client, tmp_path, write):
    path = write(tmp_path / "m.onnx")
    model = client.upload(path)
    overflowing = paired(model, changed(path, with_first_weights(np.inf)))
    assert described(overflowing, SQUARES).candidate.form == "float"
    for decisions in shipped(overflowing, SQUARES):
        assert not decisions.is_finite
        assert not decisions.classes.size
        assert (decisions.pixels == NOTHING).all()
    collapsed = shipped(paired(model, changed(path, with_first_weights(0))), SQUARES)
    assert all(decisions.is_finite for decisions in collapsed)
    assert len({tuple(decisions.classes) for decisions in collapsed}) == 1


def test_only_the_images_that_overflow_lose_their_class(client, tmp_path):
    model = client.upload(two_layers(tmp_path / "m.onnx", np.eye(3), np.eye(3), np.eye(3)))
    candidate = two_layers(tmp_path / "c.onnx", np.eye(3), np.eye(3), np.diag([1, 3e38, 1]))
    images = np.eye(3, dtype=np.float32)[:, :, None, None] * np.full((2, 2), 2, np.float32)
    pair = paired(model, candidate)
    assert classes_of(pair, images) == [[0], [NOTHING], [2]]
    assert np.isnan(pair.predict(images)).all(axis=1).tolist() == [False, True, False]


def test_each_file_gets_one_session(client, clothes, tmp_path, monkeypatch):
    built = []
    session = shipped_file.Session
    monkeypatch.setattr(shipped_file, "Session", lambda *x: built.append(x) or session(*x))
    model = client.upload(demo_with(tmp_path / "m.onnx", producer=str(tmp_path)))
    pair = paired(model, DEMO_MODEL)
    described(pair, clothes)
    for either in (model, pair, model, pair):
        shipped(either, clothes)
    assert len(built) == 2


def test_times_are_medians_of_runs_that_take_turns(client, clothes, tmp_path, monkeypatch):
    takes = "float[4, 1, 28, 28] image"
    pair = paired(client.upload(DEMO_MODEL), demo_with(tmp_path / "c.onnx", takes=takes))
    # The reference's second run is disturbed. The candidate runs four images at once.
    seconds = iter([0.01, 0.08, 0.5, 0.08, 0.01, 0.08])
    monkeypatch.setattr(timing, "_seconds", lambda file, image: next(seconds))
    files = described(pair, clothes)
    assert files.reference.milliseconds == pytest.approx(10)
    assert files.candidate.milliseconds == pytest.approx(20)
