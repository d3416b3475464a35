"""Check that a config file gives the model the pixels that transformers, or timm, gives it."""

import itertools
import json
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import timm
import transformers
from PIL import Image

from weaklink.data.images.geometry import fit, proportional_size
from weaklink.data.images.pixels import InputFormat
from weaklink.data.images.preprocessing import normalise, requested
from weaklink.data.images.processors import PROCESSOR_OF_MODEL, PROCESSORS
from weaklink.data.schema import Preprocessing
from weaklink.errors import InputError

IMAGE_SIZES = [(48, 96), (97, 61), (75, 75), (33, 200), (120, 163)]
# In levels of an 8-bit pixel. The default backend of transformers is torchvision, which rounds a
# resize a little otherwise than Pillow does. Its Pillow backend, and timm, round as weaklink does.
ROUNDED = 2.01
EXACT = 0.01


def sides(height: int, width: int) -> dict[str, int]:
    return {"height": height, "width": width}


SMALL = {"size": 64, "crop_size": 56}
# Each is tried with every processor, since one must also pass over the keys that it does not heed.
CONFIGS = [
    {},
    SMALL,
    {"size": [48, 80], "crop_size": [41, 70]},
    {"size": sides(64, 96), "crop_size": sides(57, 57)},
    {"size": sides(64, 64), "do_center_crop": False},
    {"size": {"shortest_edge": 67}, "do_center_crop": True, "crop_size": 60},
    {"size": {"shortest_edge": 64}, "do_center_crop": False},
    {"size": {"shortest_edge": 40}, "do_center_crop": True, "crop_size": 60},
    {"size": {"shortest_edge": 64, "longest_edge": 100}, "crop_size": 16},
    {"size": {"shortest_edge": 64, "longest_edge": 200}, "do_pad": False, "crop_size": 32},
    {"size": {"shortest_edge": 96, "longest_edge": 96}, "do_pad": True, "pad_size": sides(96, 96)},
    {"size": {"max_height": 64, "max_width": 96}, "do_pad": True, "pad_size": sides(64, 128)},
    {"size": sides(64, 64), "do_pad": True, "pad_size": sides(70, 96), "do_center_crop": False},
    {"size": 64, "max_size": 90, "crop_size": 12},
    {"do_resize": False, "do_center_crop": True, "crop_size": 30},
    {"do_resize": False, "do_pad": True, "pad_size": sides(128, 208), "do_center_crop": False},
    SMALL | {"crop_pct": 0.8},
    SMALL | {"size_divisor": 24},
    SMALL | {"ensure_multiple_of": 14},
    SMALL | {"keep_aspect_ratio": True},
    SMALL | {"default_to_square": False},
    SMALL | {"default_to_square": True},
    SMALL | {"use_square_size": True},
    SMALL | {"resample": 2, "do_normalize": False},
    SMALL | {"resample": 3, "do_rescale": False, "do_normalize": True},
    SMALL | {"image_mean": [0.1, 0.2, 0.7], "image_std": [0.3, 0.4, 0.2], "do_normalize": True},
    SMALL | {"rescale_factor": 1 / 127.5, "rescale_offset": True, "include_top": False},
    SMALL | {"do_flip_channel_order": False},
    SMALL | {"do_flip_channel_order": True, "do_flip_channels": False},
    SMALL | {"do_normalize": None, "do_center_crop": None, "do_pad": None, "pad_size": None},
    SMALL | {"do_rescale": None, "do_resize": None},
    SMALL | {"include_top": None, "do_flip_channel_order": None},
]


def picture(size: tuple[int, int]) -> np.ndarray:
    """Noise that is smooth enough not to overshoot, and in which a shift of one pixel shows."""
    coarse = np.random.default_rng(size).integers(
        40, 216, (size[0] // 3, size[1] // 3, 3), np.uint8
    )
    return np.asarray(Image.fromarray(coarse).resize(size[::-1], Image.Resampling.BILINEAR))


def difference(path: Path, pixels: np.ndarray, theirs: np.ndarray) -> float:
    """The largest difference from what the file gives in weaklink, in levels of an 8-bit pixel."""
    fields = requested(path, {})
    own = pixels.shape[:2]
    if "size" not in fields:
        fields["size"] = proportional_size(own, fields["resize"]) if "resize" in fields else own
    how = Preprocessing(**fields)
    ours = normalise(fit(pixels, how.size, how), how, InputFormat((3, *how.size), 0, "float32"))
    if ours.shape != theirs.shape:
        return np.inf
    levels = np.abs(ours - theirs) * np.reshape(how.std, (-1, 1, 1)) / how.scale
    return float(levels.max())


def processed(folder: Path, pixels: np.ndarray, backend: str) -> np.ndarray | None:
    """What transformers makes of an image, or None if it refuses."""
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(folder, backend=backend)
        return np.asarray(processor(Image.fromarray(pixels))["pixel_values"][0])
    except (ValueError, TypeError, AttributeError, RuntimeError):
        return None


def processor_cases(folder: Path) -> Iterator[tuple[str, str]]:
    """Each comparison's outcome, with what was compared."""
    path = folder / "preprocessor_config.json"
    named = [
        ("", config | {"image_processor_type": f"{name}ImageProcessor"})
        for name, config in itertools.product(PROCESSORS, CONFIGS)
    ]
    unnamed = [(model_type, {"do_rescale": True}) for model_type in PROCESSOR_OF_MODEL]
    for (model_type, config), size in itertools.product(named + unnamed, IMAGE_SIZES):
        path.write_text(json.dumps(config))
        (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
        case = f"{config} {model_type}, {size}"
        pixels = picture(size)
        if (theirs := processed(folder, pixels, "torchvision")) is None:
            yield "refused by transformers", case
            continue
        try:
            found = difference(path, pixels, theirs)
        except InputError as error:
            yield "refused by weaklink", f"{case}: {error}"
            continue
        if found > ROUNDED:
            yield "DIFFERENT", f"{case}: {found:.2f}"
        elif (pillows := processed(folder, pixels, "pil")) is None:
            yield "within 2 levels", case
        else:
            is_exact = difference(path, pixels, pillows) <= EXACT
            yield "the same" if is_exact else "within 2 levels", case


def timm_cases(folder: Path) -> Iterator[tuple[str, str]]:
    path = folder / "config.json"
    steps = [
        {},
        {"crop_pct": 0.95, "interpolation": "bilinear"},
        {"crop_pct": 1.0},
        {"crop_pct": 0.9, "crop_mode": "squash"},
    ]
    for input_size, step, size in itertools.product(
        [(64, 64), (57, 57), (48, 80)], steps, IMAGE_SIZES
    ):
        config = {"input_size": [3, *input_size], "mean": [0.4, 0.5, 0.6], "std": [0.2] * 3} | step
        path.write_text(json.dumps({"pretrained_cfg": config}))
        transform = timm.data.create_transform(
            **timm.data.resolve_data_config(pretrained_cfg=config)
        )
        pixels = picture(size)
        found = difference(path, pixels, transform(Image.fromarray(pixels)).numpy())
        yield (
            "the same" if found <= EXACT else "DIFFERENT",
            f"{config}, {size}: {found:.2f}",
        )


def main() -> None:
    transformers.logging.set_verbosity_error()
    is_verbose = "-v" in sys.argv
    has_differed = False
    for library, cases in ((transformers, processor_cases), (timm, timm_cases)):
        counts: Counter[str] = Counter()
        with tempfile.TemporaryDirectory() as folder:
            for outcome, case in cases(Path(folder)):
                counts[outcome] += 1
                if outcome == "DIFFERENT" or is_verbose:
                    print(f"{outcome}: {case}")
        print(f"{library.__name__} {library.__version__}: {dict(counts)}", flush=True)
        has_differed |= "DIFFERENT" in counts or "the same" not in counts
    sys.exit(has_differed)


if __name__ == "__main__":
    main()
