from types import SimpleNamespace

import pytest

import scenes


@pytest.fixture(scope="package")
def world(tmp_path_factory):
    """Sixty scenes, with each kind of label and each kind of model."""
    root = tmp_path_factory.mktemp("scenes")
    drawn = scenes.Scenes(60)
    rows = (
        f"flat/{name},{'|'.join(scenes.COLOURS[tag] for tag in drawn.tags(row))}\n"
        for row, name in enumerate(drawn.names)
    )
    (root / "tags.csv").write_text("image,tags\n" + "".join(rows))
    return SimpleNamespace(
        scenes=drawn,
        flat=drawn.write_images(root / "flat"),
        masks=drawn.write_images(root / "masks", masks=True),
        yolo=drawn.write_yolo(root / "yolo"),
        tags=root / "tags.csv",
        detector=scenes.detector(root / "detector.onnx"),
        segmenter=scenes.segmenter(root / "segmenter.onnx"),
        tagger=scenes.tagger(root / "tagger.onnx"),
    )
