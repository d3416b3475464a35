"""`weaklink layers`."""

import json
from typing import Annotated

from typer import Option

from weaklink.cli import options as shared
from weaklink.cli.output import say, table
from weaklink.data.declared import declared_size
from weaklink.data.input_size import frame_of, model_size
from weaklink.data.pixels import by
from weaklink.data.prepare import sizes_of

# A round figure for two CPU cores; docs/performance.md has measured ones.
MULTIPLY_ADDS_PER_SECOND = 2e11


def layers(
    model: shared.ModelPath,
    every: Annotated[
        bool, Option("--all", help="List every layer, not only the defaults.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print a JSON list.")] = False,
    size: shared.Size = None,
    scores: shared.Scores = "",
    server: shared.Server = None,
    device: shared.Device = shared.DeviceName.auto,
) -> None:
    """List the layers that an audit sweeps, and what each costs."""
    wanted = shared.sizes(size)
    with shared.connect(server, device) as client:
        uploaded = client.upload_for(model, scores, sizes_of({"size": wanted}))
        if frame_of(uploaded).size == (0, 0):
            wanted = wanted or declared_size(uploaded)
        if wanted:
            uploaded = uploaded.at_shape(model_size(frame_of(uploaded), wanted).model_shape)
    shown = uploaded.all_layers if every else uploaded.layers
    described = uploaded.description
    if as_json:
        print(json.dumps([layer.model_dump() for layer in shown], indent=1))
        return
    assumed = (
        " (assumed: set it with --size)" if 0 in described.declared_shape and not wanted else ""
    )
    classes = f"{described.classes:,} classes." if described.classes else described.refusal
    say(f"Input {by(described.image_shape)} {described.input_dtype}{assumed}. {classes}")
    say()
    rows = [
        [
            x.name,
            x.operator,
            by(x.shape),
            x.channels,
            _count(x.channels * x.cost),
            "yes" * x.default,
        ]
        for x in shown
    ]
    table(["Layer", "Operator", "Shape", ">Channels", ">Multiply-adds", "Default"], rows)
    if not every:
        say("--all lists the other layers, and --layer picks any of them.")
    if described.classes:
        cost = sum(layer.channels * layer.cost for layer in uploaded.layers)
        channels = sum(layer.channels for layer in uploaded.layers)
        say()
        say(
            f"Sweeping the {channels:,} default channels takes up to {_count(cost)} multiply-adds an "
            f"image: roughly {_duration(1000 * cost / MULTIPLY_ADDS_PER_SECOND)} for 1,000 images on 2 CPU cores."
        )


def _count(number: float) -> str:
    for unit, size in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if number >= size:
            return f"{number / size:.1f} {unit}"
    return f"{number:.0f}"


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
