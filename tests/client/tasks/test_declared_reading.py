"""What a config file or a folder's label files declare reaches the audit."""

import numpy as np
import pytest
from PIL import Image

import scenes
from support import write_model
from weaklink import InputError

pytestmark = pytest.mark.usefixtures("quick_analyses")
DETR = {"image_processor_type": "DetrImageProcessor", "do_normalize": False}


@pytest.fixture
def bare_logits(tmp_path):
    """A model of any size, with a logit for each colour."""
    text = """<ir_version: 8, opset_import: ["" : 13]> g (float[N, 3, H, W] x) => (float[N, 3] y) {
        c = Conv(x, leads)\n a = Relu(c)\n p = GlobalMaxPool(a)\n f = Flatten(p)\n y = Gemm(f, head, bias) }"""
    head = 6 * np.tile(np.eye(3), (2, 1))
    return write_model(
        tmp_path / "bare.onnx", text, leads=scenes.LEADS, head=head, bias=np.full(3, -6.0)
    )


def test_a_detectors_boxes_follow_a_configs_padding(client, world, tmp_path):
    # The scenes fill the top 24 rows of the input, so their squares are moved up to fill its cells.
    drawn = scenes.Scenes(6)
    drawn.pixels = np.roll(drawn.pixels, -8, axis=1)
    drawn.squares = [[(k, left, top - 8) for k, left, top in own] for own in drawn.squares]
    keys = {
        "size": {"shortest_edge": 32, "longest_edge": 32},
        "pad_size": {"height": 32, "width": 32},
    }
    config = scenes.write_json(tmp_path / "config.json", DETR | keys)
    data = drawn.write_yolo(tmp_path / "set")
    assert client.audit(world.detector, data, preprocess=config, sample=1, holdout=0).accuracy == 1


def test_a_config_that_keeps_proportions_settles_the_size(client, world, bare_logits, tmp_path):
    images = scenes.Scenes(2).write_images(tmp_path / "images")

    def size(model, **keys):
        keys |= {"size": {"shortest_edge": 24, "longest_edge": 100}}
        config = scenes.write_json(tmp_path / "config.json", DETR | keys)
        audit = client.audit(model, images, preprocess=config, task="multi-label", holdout=0)
        return audit.summary.identity.preprocessing.size

    assert size(bare_logits) == (24, 32)
    Image.new("RGB", (48, 96), "red").save(images / "upright.png")
    assert size(bare_logits) == (48, 32)
    with pytest.raises(InputError, match="48x64 into 24x32, and the model's input is 48x32"):
        size(bare_logits, do_pad=False)
    with pytest.raises(InputError, match="96x48 into 48x24, and the model's input is 32x32"):
        size(world.tagger)


def test_a_configs_problem_type_gives_the_task(client, world, bare_logits, tmp_path):
    def config(problem):
        contents = {"problem_type": problem, "id2label": dict(enumerate(scenes.COLOURS))}
        return scenes.write_json(tmp_path / "config.json", contents)

    classes = config("multi_label_classification")
    audit = client.audit(
        bare_logits, world.tags, classes=classes, preprocess="unit", sample=1, holdout=0
    )
    assert audit.summary.reading.task.value == "multi-label"
    assert audit.accuracy == 1
    assert client.upload(bare_logits, classes=classes, task="classify").info.task == "classify"
    with pytest.raises(InputError, match="problem_type regression"):
        client.upload(bare_logits, classes=config("regression"))


def test_a_folder_of_pascal_voc_is_audited_without_labels_only_on_request(client, world, tmp_path):
    folder = scenes.Scenes(2).write_images(tmp_path / "voc/JPEGImages").parent
    (folder / "Annotations").mkdir()
    (folder / "Annotations/000.xml").write_text("<annotation><object/></annotation>")
    options = {"preprocess": "unit", "fit": "letterbox", "holdout": 0}
    with pytest.raises(InputError, match="Pascal VOC"):
        client.audit(world.detector, folder, **options)
    assert client.audit(world.detector, folder, labels="none", **options).summary.counts.swept == 2
