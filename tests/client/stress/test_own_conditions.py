"""A second folder with the same images, and a function, as conditions."""

import os

import numpy as np
import pytest
from PIL import Image, ImageOps

import weaklink
from colour_models import TASKS
from support import run
from weaklink.stress.choices import read_choices
from weaklink.stress.matching import matching_files


def copied(made, folder, change, suffix=".bmp"):
    folder.mkdir()
    for file in made.files:
        change(Image.open(file)).save(folder / f"{file.stem}{suffix}")
    return folder


def swapped(image):
    return Image.fromarray(np.array(image)[..., ::-1])


@pytest.mark.parametrize("task", TASKS)
def test_a_folder_and_a_function_give_what_the_same_change_does(client, scenes_of, task, tmp_path):
    made = scenes_of[task]
    own = {"folder": copied(made, tmp_path / "copy", swapped), "function": swapped, "bgr": None}
    test = client.stress(**made.labelled, conditions=own)
    assert test["folder"].per_class == test["function"].per_class == test["bgr"].per_class
    assert test["folder"].metric == test["function"].metric == test["bgr"].metric
    assert test.leading.group == "own"


@pytest.mark.slow
@pytest.mark.parametrize("task", ["detect", "segment"])
def test_boxes_and_masks_fit_a_copy_of_another_size(client, scenes_of, task, tmp_path):
    """Letterboxed, a copy of half the height takes up other rows of the input."""
    made = scenes_of[task]
    options = made.labelled | {"fit": "letterbox"}
    larger = copied(made, tmp_path / "larger", lambda x: x.resize((128, 96), Image.NEAREST))
    taller = copied(made, tmp_path / "taller", lambda x: x.resize((64, 96), Image.NEAREST))
    stretch = {"stretch": lambda x: x.repeat(2, axis=0)}
    test = client.stress(**options, conditions=[larger, taller, stretch])
    assert test["larger"].metric == pytest.approx(test.clean.metric, abs=0.05)
    assert test["taller"].metric == pytest.approx(test["stretch"].metric)
    if task == "segment":
        assert test["taller"].metric > 0.8

    for word, change in (("cropped", ImageOps.fit), ("padded", ImageOps.pad)):
        other = copied(made, tmp_path / word, lambda x, change=change: change(x, (48, 48)))
        with pytest.raises(weaklink.InputError, match=f"is 48x48, and not 48x64. They look {word}"):
            client.stress(**options, conditions=other)


def touched(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


@pytest.mark.parametrize(
    ("ids", "files", "expected"),
    [
        (["cat/a.jpg", "dog/b.jpg"], ["b.png", "A.PNG", "more.png"], ["A.PNG", "b.png"]),
        (["cat/1.jpg", "dog/1.jpg"], ["x/dog/1.png", "x/cat/1.png"], ["x/cat/1.png", "x/dog/1.png"]),
        (["a.jpg"], ["masks/a.png", "a.png", "a.txt"], ["a.png"]),
        (["cat/a.jpg"], ["x/cat/a.png", "cat/a.png", "a.png"], ["cat/a.png"]),
        (["x/cat/a.jpg"], ["y/cat/a.png", "x/a.png"], ["y/cat/a.png"]),
        (["a.jpg", "a.png"], ["a.png", "a.jpg"], ["a.jpg", "a.png"]),
        (["caf\u00e9.jpg"], ["cafe\u0301.png"], ["cafe\u0301.png"]),
        (["cat/1.jpg", "dog/1.jpg"], ["dog/1.jpg"], "lacks 1 of the 2 images: cat/1.jpg"),
        (["cat/1.jpg", "dog/1.jpg"], ["1.jpg"], "lacks 2 of the 2 images.*same subfolder"),
        (["a.jpg"], ["a.jpg", "a.png"], "a.jpg could be a.jpg or a.png"),
        (["x/cat/1.jpg", "y/cat/1.jpg"], ["cat/1.jpg"], "could be x/cat/1.jpg or y/cat/1.jpg"),
    ],
)  # fmt: skip
def test_images_are_matched_by_name(tmp_path, ids, files, expected):
    touched(tmp_path, files)
    if isinstance(expected, str):
        with pytest.raises(weaklink.InputError, match=expected):
            matching_files(ids, tmp_path)
    else:
        assert [os.path.relpath(x, tmp_path) for x in matching_files(ids, tmp_path)] == expected


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x.rotate(3), "it raised AttributeError"),
        (lambda x: None, "it returned NoneType"),
        (lambda x: {"image": x}, "it returned dict"),
        (lambda x: x / 255, "values from 0 to 1"),
        (lambda x: x * np.nan, "NaN"),
        (lambda x: x.ravel(), "no image for this model"),
    ],
)
def test_a_function_that_cannot_work_is_named(client, scenes_of, function, cause):
    with pytest.raises(weaklink.InputError, match=f"function fog failed on .*png: .*{cause}"):
        client.stress(**scenes_of["classify"].labelled, conditions={"fog": function})


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("blurr=2", "Did you mean blur"),
        ("blur=much", "strength of blur"),
        ("fog", "no condition 'fog'"),
        ("night=nowhere", "nowhere does not exist"),
        ("weather.py", "Say which function"),
        ("weather.py:fogg", "Did you mean 'fog'"),
        ("broken.py:fog", "cannot be run: ZeroDivisionError"),
        (["a=dark", "a=weather.py:fog"], "2 of your own conditions are named 'a'"),
    ],
)
def test_a_wrong_choice_is_refused_before_any_work(tmp_path, monkeypatch, text, error):
    monkeypatch.chdir(touched(tmp_path, ["dark/a.png"]))
    (tmp_path / "weather.py").write_text("def fog(image): return image")
    (tmp_path / "broken.py").write_text("1 / 0")
    with pytest.raises(weaklink.InputError, match=error):
        read_choices(text)
    choices = read_choices(["dark", "./dark", "weather.py:fog"])
    assert (choices.usual, list(map(str, choices.own))) == (["dark"], ["own_dark", "fog"])


@pytest.mark.slow
def test_a_folder_takes_a_rerun_only_with_the_same_copy(scenes_of, tmp_path):
    made = scenes_of["classify"]
    night = copied(made, tmp_path / "night", swapped)
    (tmp_path / "own.py").write_text("def flip(image): return image[::-1]")
    command = [
        "stress",
        made.labelled["model"],
        made.labelled["data"],
        "-o",
        "out",
        "--no-carriers",
    ]
    command += ["--preprocess", "unit", "--fit", "squash", "--condition", "own.py:flip"]
    for _ in range(2):
        result = run(*command, "--condition", "night", cwd=tmp_path)
        assert result.stdout.startswith("Your condition “night” harms classify.onnx.")
    saved = (tmp_path / "out/stress.json").read_text()
    assert str(tmp_path) not in saved

    assert "not the same conditions" in run(*command, cwd=tmp_path).stderr
    Image.new("RGB", (64, 48)).save(next(night.iterdir()))
    assert "not the same conditions" in run(*command, "--condition", "night", cwd=tmp_path).stderr
    next(night.iterdir()).write_text("no image")
    damaged = run(*command, "--condition", "night", cwd=tmp_path)
    assert "In your condition “night”: 1 of 40 images cannot be used" in damaged.stderr
    assert (tmp_path / "out/stress.json").read_text() == saved
