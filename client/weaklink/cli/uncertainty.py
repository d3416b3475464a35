"""`weaklink uncertainty`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from weaklink.cli.arguments import AnyData, ModelPath, Service, client_for
from weaklink.cli.flags import Flags
from weaklink.cli.output import print_reading, print_table, say
from weaklink.uncertainty.options import UncertaintyOptions

SHOWN = 10
OptionalOutput = Annotated[
    Path | None,
    Option("--output", "-o", metavar="DIR", help="A folder for the full ranking, and any maps."),
]


def uncertainty(
    model: ModelPath,
    data: AnyData,
    flags: Flags[UncertaintyOptions],
    service: Service,
    output: OptionalOutput = None,
) -> None:
    """Rank images, or map pixels, by how much dropout changes the prediction."""
    options = flags.keywords()
    with client_for(service) as client:
        result = client.uncertainty(model, data, output, **options)
    print_reading(result.reading)
    measure = "Uncertainty" if result.own_dropout else "Sensitivity to dropout"
    layers = ", ".join(layer.name for layer in result.layers)
    say(f"{measure}, from {result.passes} passes at {layers}. The highest:", "bold")
    rows = [
        [row["image"], f"{row['uncertainty']:.4f}", f"{row['baseline']:.4f}"]
        for row in result.images[:SHOWN].to_pylist()
    ]
    print_table(["Image", ">Variance", ">1 - top probability"], rows)
    if result.auroc is not None:
        say(
            f"It ranks the errors with an AUROC of {result.auroc:.3f}; "
            f"one pass's 1 - top probability has {result.baseline_auroc:.3f}."
        )
    say(f"Saved in {output}." if output else "Give -o DIR to save the full ranking, and any maps.")
