"""`weaklink explain`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from weaklink.cli.arguments import ModelPath, OptionalOutput, Service, client_for
from weaklink.cli.flags import Flags
from weaklink.cli.output import print_outline, print_reading, say
from weaklink.errors import InputError
from weaklink.explain import sentences
from weaklink.explain.map_export import ExportedMap
from weaklink.explain.options import ExplainOptions
from weaklink.explain.steps import Explanations
from weaklink.records.run_folder import REPORT

Images = Annotated[
    list[Path] | None, Argument(metavar="IMAGE...", help="Image files, or folders of them.")
]
Export = Annotated[
    Path | None,
    Option(
        "--export", metavar="MODEL", help="Write the model with a Grad-CAM map as one more output."
    ),
]


def explain(
    model: ModelPath,
    flags: Flags[ExplainOptions],
    service: Service,
    images: Images = None,
    output: OptionalOutput = None,
    export: Export = None,
) -> None:
    options = flags.keywords()
    if not (images or export):
        raise InputError("Give some images to explain, or --export to write the model with a map.")
    with client_for(service) as client:
        if export:
            _print_export(client.export_map(model, export, **options))
        if images:
            _print(client.explain(model, images, output, **options))


def _print_export(exported: ExportedMap) -> None:
    shape = ", ".join(map(str, ("images", 1, *exported.layer.size)))
    say(f"Wrote {exported.path}.", "bold")
    say(
        f"Its last output, {exported.output} [{shape}], is Grad-CAM of the top class at "
        f"{exported.layer.name}, for inputs of {'x'.join(map(str, exported.input_shape))}. "
        "Its other outputs are as they were."
    )
    if exported.batch:
        say(f"It takes batches of {exported.batch} only.")


def _print(result: Explanations) -> None:
    print_reading(result.summary.reading)
    print_outline(sentences.outline(result.summary))
    say(
        f"Open {result.folder}/{REPORT} for the maps."
        if result.folder
        else "Give -o DIR for a page with the maps."
    )
