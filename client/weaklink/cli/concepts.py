"""`weaklink concepts`."""

from weaklink.cli.arguments import AnyData, ModelPath, Output, Service, client_for
from weaklink.cli.flags import Flags
from weaklink.cli.output import print_reading, print_table, say
from weaklink.concepts.options import ConceptOptions
from weaklink.concepts.result import Concepts
from weaklink.folder.run_folder import REPORT
from weaklink.layers import find_layer

SHOWN = 10


def concepts(
    model: ModelPath, data: AnyData, output: Output, flags: Flags[ConceptOptions], service: Service
) -> None:
    """Show the concepts that a network learned, and the trails from them to its classes."""
    options = flags.keywords()
    with client_for(service) as client:
        result = client.concepts(model, data, output, **options)
    print_reading(result.summary.reading)
    print_concepts(result)


def print_concepts(result: Concepts, shown: int = SHOWN) -> None:
    summary = result.summary
    best = {trail.class_index: trail for trail in reversed(result.trails)}
    titles = {concept.id: concept.name or concept.id for concept in result.concepts}
    say(
        f"Found {len(result.concepts)} concepts (groups of similar channels) in {len(summary.layers)} layers, "
        f"with trails to {len(best)} of the {len(summary.predicted)} predicted classes.",
        "bold",
    )
    rows = []
    for found in summary.predicted[:shown]:
        name = summary.classes[found.class_index]
        if trail := best.get(found.class_index):
            rows.append(
                [name, f"{trail.score:.2f}", " > ".join(titles[step] for step in trail.concepts)]
            )
        elif found.threshold:
            rows.append([name, "-", f"none until --threshold is below {found.threshold:.3g}"])
        else:
            rows.append([name, "-", "none"])
    print_table(["Class", ">Score", "Best trail"], rows)
    if result.detectors:
        first = result.detectors[0]
        channel = f"{find_layer(summary.layers, first.layer).name}[{first.channel}]"
        say(
            f"The best of {len(result.detectors):,} detectors is {channel}, "
            f"with an IoU of {first.iou:.2f} on label {first.label}."
        )
    say(f"Open {result.folder}/{REPORT} to see them.")
