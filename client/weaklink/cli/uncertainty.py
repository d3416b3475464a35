"""`weaklink uncertainty`."""

from weaklink.cli.arguments import AnyData, ModelPath, OptionalOutput, Service, client_for
from weaklink.cli.flags import Flags
from weaklink.cli.output import print_outline, print_reading, say
from weaklink.uncertainty.options import UncertaintyOptions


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
    print_outline(result.outline)
    say(f"Saved in {output}." if output else "Give -o DIR to save the full ranking, and any maps.")
