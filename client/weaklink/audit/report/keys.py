"""The names under which a record keeps its pictures. They become file names."""

import hashlib

from weaklink.layers import Channel

# The most pictures in a series, such as a channel's patches.
GALLERY = 6
DIGITS = 20


def image_key(digest: str) -> str:
    return f"image-{digest[:DIGITS]}"


def channel_key(channel: Channel) -> str:
    """Tensor names may hold anything."""
    return f"{hashlib.sha256(channel[0].encode()).hexdigest()[:10]}-{channel[1]}"


def patch_key(channel: Channel, rank: int) -> str:
    return f"patch-{channel_key(channel)}-{rank}"


def class_patch_key(index: int, rank: int) -> str:
    return f"class-{index}-{rank}"


def flip_key(digest: str, channel: Channel) -> str:
    """The patch of an image in which a channel that flips it responds most."""
    return f"flip-{digest[:DIGITS]}-{channel_key(channel)}"


def change_key(digest: str, channel: Channel) -> str:
    """An image's mask, before and after."""
    return f"change-{digest[:DIGITS]}-{channel_key(channel)}"


def parts_of(key: str) -> list[str]:
    """Of those two: "flip" or "change", the start of the image's hash, and the `channel_key`."""
    return key.split("-", 2)


def shortcut_key(index: int, kind: str, place: int) -> str:
    return f"shortcut-{index}-{kind}-{place}"


def preview_key(place: int, mask: str = "") -> str:
    """An image as the model saw it. A segmenter's has one with the mask of its "labels" or "decisions" too."""
    return f"preview-{place}-{mask}".rstrip("-")


def masks_key(digest: str) -> str:
    """An image with its mask, beside the image with the segmenter's."""
    return f"masks-{digest[:DIGITS]}"


def weakest_key(place: int) -> str:
    return f"weakest-{place}"
