"""Our decision is the model's own, or the audit stops and says why."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import weaklink
from quick import start_of_audit
from support import DEMO_CLASSES, by_row, demo_with, write_folders

pytestmark = pytest.mark.usefixtures("quick_analyses")

RNG = np.random.default_rng(0)
# A shirt, or anything else: the difference of two of the demo's logits.
SHIRT = (np.eye(10)[:, 6] - np.eye(10)[:, 0])[:, None]
WEIGHTS = {
    "shirt": SHIRT, "pair": np.eye(10)[:, [0, 6]], "box": RNG.normal(size=(10, 4)),
    "other": RNG.normal(size=(10, 10)), "prior": np.linspace(-2, 2, 10), "one": np.array([1]),
    "three": np.array([3]), "tenth": 0.1, "hundred": 100.0, "unit": 1.0, "none": np.array([-1]),
    "sure": 0.9, "halves": np.array([5, 5]),
}  # fmt: skip
LOGIT = "z = MatMul(scores, shirt)\n"
IMAGES = 16


def variant(tmp_path, after, gives, **more):
    return demo_with(tmp_path / "m.onnx", after=after, gives=gives, **WEIGHTS, **more)


@pytest.fixture(scope="module")
def data(ready):
    return ready[0][:IMAGES], ready[1][:IMAGES]


@pytest.fixture(scope="module")
def demo_flips(plain_flips):
    """The demo model's own flips on those images."""
    flips = {flip for flip in plain_flips if flip[0] < IMAGES}
    assert len(flips) > 20
    return flips


@pytest.fixture(scope="module")
def logit_flips(client, shirts, tmp_path_factory):
    """The flips of the model that gives the plain logit of a shirt."""
    path = variant(tmp_path_factory.mktemp("logit"), LOGIT, "float[N, 1] z")
    flips = flips_as_audited(client, path, shirts)
    assert len(flips) > 20
    return flips


@pytest.fixture(scope="module")
def shirts(ready):
    rows = np.flatnonzero(np.isin(ready[1], (0, 6)))[:30]
    return ready[0][rows], (ready[1][rows] == 6).astype(int)


def flips_as_audited(client, path, data, **options):
    """Read the model as an audit does, and sweep it, with none of the analyses that follow."""
    setup, _ = start_of_audit(client, path, data, holdout=0, **options)
    flips = setup.model.sweep(data[0])
    return {(flip.image, flip.layer, flip.channel, flip.before, flip.after) for flip in flips}


def run_plainly(path, x, output, off=None):
    """Run a file in stock ONNX Runtime. `off` is (tensor, channel), for a layer of shape [N, C, H, W]."""
    model = onnx.load(path)
    if off:
        index, node = next((i, n) for i, n in enumerate(model.graph.node) if off[0] in n.output)
        node.output[0] = "whole"
        model.graph.node.insert(
            index + 1, onnx.helper.make_node("Mul", ["whole", "keep"], [off[0]])
        )
        keep = (np.arange(16) != off[1]).astype("f")[:, None, None]
        model.graph.initializer.append(onnx.numpy_helper.from_array(keep, "keep"))
    session = ort.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run([output], {"image": x})[0].reshape(len(x), -1)[:, 0].astype(int)


@pytest.mark.parametrize(
    ("after", "gives"),
    [
        ("label = ArgMax<axis = 1>(scores)", "int64[N, 1] label"),
        ("p = Softmax(scores)\n top, label = TopK(p, three)", "float[N, 3] top, int64[N, 3] label"),
        ("n = Neg(scores)\n label = ArgMin<axis = 1>(n)", "int64[N, 1] label"),
        ("p = Softmax(scores)\n best = ReduceMax<axes = [1]>(p)\n label = ArgMax<axis = 1>(p)", "float[N, 1] best, int64[N, 1] label"),
        ("p = Softmax(scores)\n best = ReduceMax<axes = [1]>(p)\n flag = Greater(best, sure)", "float[N, 10] p, bool[N, 1] flag"),
        ("p = Softmax(scores)", "float[N, 10] p, float[N, 10] scores"),
        ("t = Mul(scores, tenth)\n p = Sigmoid(t)\n label = ArgMax<axis = 1>(p)", "float[N, 10] p, int64[N, 1] label"),
        ("hot = Hardmax(scores)", "float[N, 10] hot"),
    ],
)  # fmt: skip
def test_a_head_that_only_restates_the_scores_changes_nothing(
    client, data, demo_flips, tmp_path, after, gives
):
    assert flips_as_audited(client, variant(tmp_path, after, gives), data) == demo_flips


@pytest.mark.parametrize(
    ("after", "gives", "rule"),
    [
        (LOGIT + "p = Sigmoid(z)\n d = Greater(p, tenth)", "float[N, 1] p, bool[N, 1] d", "above 0.1"),
        (LOGIT + "d = GreaterOrEqual(z, unit)", "bool[N, 1] d", "above 1"),
        (LOGIT + "n = Neg(z)\n b = Less(n, unit)\n d = Cast<to = 1>(b)", "float[N, 1] d, float[N, 1] n", "below 1"),
        (LOGIT + "p = Sigmoid(z)\n d = Round(p)", "float[N, 1] d", ""),
        ("z = MatMul(scores, pair)\n s = Softmax(z)\n p = Gather<axis = 1>(s, one)\n d = Greater(p, sure)", "float[N, 2] s, bool[N, 1] d", "above 0.9"),
        ("t = Add(scores, prior)\n d = ArgMax<axis = 1>(t)", "float[N, 10] scores, int64[N, 1] d", ""),
    ],
)  # fmt: skip
def test_the_flips_are_those_of_the_models_own_decision(
    client, data, shirts, tmp_path, after, gives, rule
):
    path = variant(tmp_path, after, gives)
    (x, y) = data if "prior" in after else shirts
    layer = client.upload(path).layers[0]
    audit = client.audit(path, (x, y), holdout=0, layers=[layer])
    clean = run_plainly(path, x, "d")
    expected = {
        (row, layer.tensor, channel, clean[row], after[row])
        for channel in range(16)
        for after in [run_plainly(path, x, "d", (layer.tensor, channel))]
        for row in np.flatnonzero(after != clean)
    }
    assert audit.images["prediction"].to_pylist() == clean.tolist()
    assert len(expected) > 5
    assert by_row(audit) == expected
    assert audit.summary.identity.decision.removeprefix("class 1 is a score ") == rule


@pytest.mark.parametrize(
    "after",
    [
        "z = MatMul(scores, pair)\n s = Softmax(z)\n p = Gather<axis = 1>(s, one)",
        "z = MatMul(scores, pair)\n s = LogSoftmax(z)\n q, p = Split<axis = 1>(s)",
        LOGIT + "n = Neg(z)\n q = Sigmoid(n)\n p = Sub(unit, q)",
        LOGIT + "n = Neg(z)\n e = Exp(n)\n t = Add(e, unit)\n p = Reciprocal(t)",
        LOGIT + "p = Tanh(z)",
    ],
)
def test_a_single_score_is_cut_where_its_logit_is_zero(
    client, shirts, logit_flips, tmp_path, after
):
    assert (
        flips_as_audited(client, variant(tmp_path, after, "float[N, 1] p"), shirts) == logit_flips
    )


def test_a_label_table_names_the_classes(client, fashion, plain_flips, tmp_path):
    after = "best = ArgMax<axis = 1>(scores)\n label = Gather(table, best)"
    path = variant(tmp_path, after, "string[N, 1] label", table=np.array(DEMO_CLASSES, object))
    folder = write_folders(tmp_path / "data", fashion[0][:60], fashion[1][:60], DEMO_CLASSES)
    audit = client.audit(path, folder, holdout=0)
    assert audit.classes == DEMO_CLASSES
    assert by_row(audit) == plain_flips


@pytest.mark.parametrize(
    ("after", "gives", "cause"),
    [
        ("a = MatMul(scores, other)\n b = Gemm(scores, other)", "float[N, 10] a, float[N, 10] b", "Several outputs"),
        ("a, b = Split<axis = 1>(scores, halves)", "float[N, 5] a, float[N, 5] b", "Several outputs"),
        ("t = Add(scores, prior)", "float[N, 10] scores, float[N, 10] t", "weigh the classes differently"),
        ("b = MatMul(scores, box)\n both = Concat<axis = 1>(b, scores)", "float[N, 14] both", r"joins several heads.*b \(4 values\), scores \(10"),
        ("p = Softmax(scores)\n best = ReduceMax<axes = [1]>(p)\n ok = Greater(best, sure)\n top = ArgMax<axis = 1>(p)\n label = Where(ok, top, none)", "int64[N, 1] label", "may reject unsure"),
        (LOGIT + "q = Sigmoid(z)\n p = Mul(q, hundred)", "float[N, 1] p", "neither a logit nor a probability"),
    ],
)  # fmt: skip
def test_an_unclear_head_stops_the_audit_until_the_scores_are_named(
    client, data, demo_flips, tmp_path, after, gives, cause
):
    path = variant(tmp_path, after, gives)
    with pytest.raises(weaklink.InputError, match=cause):
        client.audit(path, data)
    assert flips_as_audited(client, path, data, scores="scores") == demo_flips


def test_an_embedding_is_named_as_one(client, data, fashion, tmp_path):
    hidden = client.upload(demo_with(tmp_path / "whole.onnx")).layers[-1].tensor
    path = variant(tmp_path, f'vector = Identity("{hidden}")', "float[N, 48] vector")
    folder = write_folders(tmp_path / "data", fashion[0][:60], fashion[1][:60], DEMO_CLASSES)
    for source in (data, folder):
        with pytest.raises(weaklink.InputError, match=r"48 features \(an embedding\)"):
            client.audit(path, source)
    with pytest.raises(weaklink.InputError, match="an embedding"):
        client.concepts(path, (data[0], None))


@pytest.mark.parametrize(
    "before",
    [
        "image, m, v = BatchNormalization<training_mode = 1>(x, ones, zeros, zeros, ones)",
        """m = ReduceMean<axes = [0, 2, 3]>(x)\n c = Sub(x, m)\n s = Mul(c, c)
        v = ReduceMean<axes = [0, 2, 3]>(s)\n d = Sqrt(v)\n image = Div(c, d)""",
    ],
)
def test_batch_norm_in_training_mode_is_refused(client, data, tmp_path, before):
    weights = {"ones": np.ones(1), "zeros": np.zeros(1)}
    path = demo_with(tmp_path / "m.onnx", before, takes="float[N, 1, 28, 28] x", **weights)
    with pytest.raises(weaklink.InputError, match=r"training mode.*evaluation mode"):
        client.audit(path, data)


def test_a_folder_does_not_resume_under_another_decision(client, shirts, tmp_path):
    after = LOGIT + "p = Sigmoid(z)\n low = Greater(p, tenth)\n high = Greater(p, sure)"
    path = variant(tmp_path, after, "bool[N, 1] low, bool[N, 1] high")
    with pytest.raises(weaklink.InputError, match="decisions that differ: low, high"):
        client.audit(path, shirts)
    client.audit(path, shirts, tmp_path / "out", scores="low")
    with pytest.raises(weaklink.InputError, match="not the same output, decision"):
        client.audit(path, shirts, tmp_path / "out", scores="high")
