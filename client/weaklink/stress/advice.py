"""What to do about each kind of condition, once it has done harm."""

from weaklink.conditions.catalogue import KINDS
from weaklink.stress.record import ConditionFigures

# These complete "train with ...". The names are torchvision's, in transforms.v2.
AUGMENTATIONS = {
    "dark": "random darkening (ColorJitter's brightness)",
    "bright": "random brightening (ColorJitter's brightness)",
    "low_contrast": "random contrast (ColorJitter's contrast)",
    "blue_cast": "a random gain on each colour channel",
    "warm_cast": "a random gain on each colour channel",
    "grey": "some images turned grey (RandomGrayscale)",
    "blur": "random blur (GaussianBlur)",
    "noise": "random noise (GaussianNoise)",
    "jpeg": "random compression (JPEG)",
    "shift": "random shifts (RandomAffine's translate)",
    "scale": "random zooms (RandomAffine's scale)",
}
# These complete "Check that your program ...".
CHECKS = {
    "bgr": "orders the colours as in training: OpenCV reads BGR, and Pillow RGB",
    "opencv_resize": "resizes with antialiasing, as Pillow does and cv2.resize does not",
    "pillow_resize": "resizes with cv2.resize, which unlike Pillow does no antialiasing",
    "squash": "keeps each image's proportions, and crops or pads it as in training",
    "pad": "squashes each image to the input's size, and pads nothing",
    "no_normalisation": "scales the pixels as in training",
}


def advice(condition: ConditionFigures) -> str:
    if condition.group == "own":
        return (
            "If you expect such images in use, train on images like them. If it is your own code "
            "that makes them differ, have it prepare images as in training."
        )
    if condition.group == "code":
        return f"Check that your program {CHECKS[condition.name]}. The model needs no change."
    return (
        f"If you expect {KINDS[condition.name].title} in use, train with "
        f"{AUGMENTATIONS[condition.name]}, or keep such images from the model."
    )
