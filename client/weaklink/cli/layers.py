"""`weaklink layers`."""

import json
from typing import Annotated

from typer import Option

from weaklink.cli.advice import with_advice
from weaklink.cli.arguments import ModelPath, Service, client_for
from weaklink.cli.flags import Flags
from weaklink.cli.output import print_table, say
from weaklink.data.images.declared import declared_size
from weaklink.data.images.input_size import input_format_of, model_size
from weaklink.data.images.pixels import by
from weaklink.data.options import DataOptions, InputSize
from weaklink.data.prepare import likely_size
from weaklink.layers import sweep_cost
from weaklink.model import at_shape
from weaklink.options.base import Options, ScoresName

# A round figure for two CPU cores; docs/performance.md has measured ones.
MULTIPLY_ADDS_PER_SECOND = 2e11


class LayersOptions(Options):
    size: InputSize = None
    scores: ScoresName = ""


def layers(
    model: ModelPath,
    flags: Flags[LayersOptions],
    service: Service,
    every: Annotated[
        bool, Option("--all", help="List every layer, not only the defaults.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print a JSON list.")] = False,
) -> None:
    """List the layers that an audit sweeps, and what each costs."""
    options = DataOptions.checked(flags.keywords())
    with client_for(service) as client:
        uploaded = client.upload(model, scores=options.scores, size_hint=likely_size(options))
        input_format = input_format_of(uploaded)
        size = options.size or (declared_size(uploaded) if input_format.size == (0, 0) else None)
        if size:
            uploaded = at_shape(uploaded, model_size(input_format, size).model_shape)
    shown = uploaded.all_layers if every else uploaded.layers
    if as_json:
        print(json.dumps([layer.model_dump() for layer in shown], indent=1))
        return
    info = uploaded.info
    assumed = " (assumed: set it with --size)" if 0 in info.declared_shape and not size else ""
    classes = f"{info.classes:,} classes." if info.classes else with_advice(info.refusal)
    say(f"Input {by(info.image_shape)} {info.input_dtype}{assumed}. {classes}")
    say()
    rows = [
        [
            x.name,
            x.operator,
            by(x.shape),
            x.channels,
            _count(x.channels * x.cost),
            "yes" if x.default else "",
        ]
        for x in shown
    ]
    print_table(["Layer", "Operator", "Shape", ">Channels", ">Multiply-adds", "Default"], rows)
    if not every:
        say("--all lists the other layers, and --layer picks any of them.")
    if info.classes:
        cost = sweep_cost(uploaded.layers)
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
