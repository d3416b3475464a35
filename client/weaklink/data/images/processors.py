"""List the image processors of Hugging Face's transformers that can be reproduced, with defaults.

A processor passes over any key that belongs to another. `make verify` checks this table against
the library.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

HALVES = {"image_mean": 0.5, "image_std": 0.5}
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
OPENAI = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
BICUBIC = {"resample": 3}
# With this, a lone number as the size means the short side.
SHORT_SIDE = {"default_to_square": False}

CROP_KEYS = frozenset({"do_center_crop", "crop_size"})
PAD_KEYS = frozenset({"do_pad", "pad_size"})
REDUCE_KEYS = frozenset({"do_reduce_labels", "reduce_labels"})
COMMON_KEYS = frozenset(
    {
        "do_resize", "size", "default_to_square", "resample", "do_rescale", "rescale_factor",
        "do_normalize", "image_mean", "image_std",
    }
)  # fmt: skip

ResizeRule = Literal["plain", "convnext", "levit", "poolformer", "textnet", "yolos", "dpt"]


@dataclass(frozen=True)
class Processor:
    # These stand for the keys that the file omits.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    # It heeds only these keys of the file.
    keys: frozenset[str] = COMMON_KEYS | CROP_KEYS | PAD_KEYS
    resize_rule: ResizeRule = "plain"
    antialiases: bool = True


def _cropped(size: int, crop: int) -> dict[str, Any]:
    return {"size": size, "do_center_crop": True, "crop_size": crop}


CLIP = Processor(OPENAI | BICUBIC | SHORT_SIDE | _cropped(224, 224))
MOBILENET = HALVES | SHORT_SIDE | _cropped(256, 224)
DETR = Processor(
    IMAGENET | SHORT_SIDE | {"size": 800, "max_size": 1333, "do_pad": True},
    COMMON_KEYS - {"default_to_square"} | PAD_KEYS | {"max_size", "pad_and_return_pixel_mask"},
)
MASKFORMER = Processor(
    IMAGENET | SHORT_SIDE | {"size": 800, "max_size": 1333, "size_divisor": 32, "do_pad": True},
    COMMON_KEYS - {"default_to_square"} | REDUCE_KEYS | {"max_size", "size_divisor", "pad_size"},
)

# A key is the name of the processor's class, without "ImageProcessor".
PROCESSORS: dict[str, Processor] = {
    "Beit": Processor(
        HALVES | BICUBIC | {"size": 224, "crop_size": 224}, COMMON_KEYS | CROP_KEYS | REDUCE_KEYS
    ),
    "Bit": CLIP,
    "Blip": Processor(OPENAI | BICUBIC | {"size": 384}),
    "ChineseCLIP": CLIP,
    "CLIP": replace(CLIP, keys=CLIP.keys | {"use_square_size"}),
    "ConditionalDetr": DETR,
    "ConvNext": Processor(
        HALVES | BICUBIC | SHORT_SIDE | {"size": 384, "crop_pct": 0.875},
        COMMON_KEYS | CROP_KEYS | {"crop_pct"},
        "convnext",
    ),
    "DeformableDetr": DETR,
    "DeiT": Processor(HALVES | BICUBIC | _cropped(256, 224)),
    "Detr": DETR,
    "DINOv3ViT": Processor(IMAGENET | {"size": 224}, COMMON_KEYS | CROP_KEYS),
    "DPT": Processor(
        HALVES | BICUBIC | {"size": 384},
        COMMON_KEYS
        | CROP_KEYS
        | REDUCE_KEYS
        | {"do_pad", "size_divisor", "keep_aspect_ratio", "ensure_multiple_of"},
        "dpt",
    ),
    "EfficientNet": Processor(
        HALVES | BICUBIC | {"size": 346, "crop_size": 289, "include_top": True},
        COMMON_KEYS | CROP_KEYS | {"rescale_offset", "include_top"},
    ),
    "GroundingDino": DETR,
    "Levit": Processor(IMAGENET | BICUBIC | SHORT_SIDE | _cropped(224, 224), resize_rule="levit"),
    "Mask2Former": MASKFORMER,
    "MaskFormer": MASKFORMER,
    "MobileNetV1": Processor(MOBILENET),
    "MobileNetV2": Processor(MOBILENET, COMMON_KEYS | CROP_KEYS | REDUCE_KEYS),
    "MobileViT": Processor(
        BICUBIC
        | SHORT_SIDE
        | _cropped(224, 256)
        | {"do_normalize": False, "do_flip_channel_order": True},
        COMMON_KEYS - {"do_normalize"} | CROP_KEYS | REDUCE_KEYS | {"do_flip_channel_order"},
    ),
    "OwlViT": Processor(OPENAI | BICUBIC | {"size": 768, "crop_size": 768}),
    "PoolFormer": Processor(
        IMAGENET | BICUBIC | SHORT_SIDE | _cropped(224, 224) | {"crop_pct": 0.9},
        COMMON_KEYS | CROP_KEYS | PAD_KEYS | {"crop_pct"},
        "poolformer",
    ),
    "Pvt": Processor(IMAGENET | BICUBIC | {"size": 224}),
    "RfDetr": replace(DETR, antialiases=False),
    "RTDetr": Processor(
        IMAGENET | SHORT_SIDE | {"size": [640, 640], "do_normalize": False}, COMMON_KEYS | PAD_KEYS
    ),
    "Segformer": Processor(IMAGENET | {"size": 512}, COMMON_KEYS | REDUCE_KEYS),
    "Siglip": Processor(HALVES | BICUBIC | SHORT_SIDE | {"size": [224, 224]}),
    "TextNet": Processor(
        IMAGENET | SHORT_SIDE | {"size": 640, "crop_size": 224, "size_divisor": 32},
        COMMON_KEYS | CROP_KEYS | {"size_divisor"},
        "textnet",
    ),
    "ViT": Processor(HALVES | {"size": 224}),
    "Yolos": replace(DETR, resize_rule="yolos"),
}
# A key is the `model_type` of a config.json, where that is not the name of its processor.
PROCESSOR_OF_MODEL = {
    "convnextv2": "ConvNext",
    "cvt": "ConvNext",
    "deimv2": "RTDetr",
    "dinov2": "Bit",
    "focalnet": "Bit",
    "lw_detr": "DeformableDetr",
    "mobilevitv2": "MobileViT",
    "regnet": "ConvNext",
    "resnet": "ConvNext",
    "swiftformer": "ViT",
    "swin": "ViT",
    "table-transformer": "Detr",
    "upernet": "Segformer",
}


def processor_named(name: str) -> Processor | None:
    """Find a processor by any past name of its class, or by the type of a model that uses it."""
    name = PROCESSOR_OF_MODEL.get(name, name)
    bare = re.sub("(ImageProcessor|FeatureExtractor)(Fast|Pil)?$|[_-]", "", name.strip())
    by_name = {known.lower(): processor for known, processor in PROCESSORS.items()}
    return by_name.get(bare.lower())
