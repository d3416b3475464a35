"""`weaklink audit` and `weaklink demo`."""

import contextlib
import sys
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

from weaklink.api.audit import Audit
from weaklink.audit.options import AuditOptions
from weaklink.audit.report import outlines
from weaklink.audit.report.figures import Figures
from weaklink.audit.report.finding import Paths
from weaklink.cli.arguments import AuditData, ModelPath, Output, Service, client_for
from weaklink.cli.concepts import print_concepts
from weaklink.cli.flags import Flags
from weaklink.cli.output import print_outline, print_reading, say
from weaklink.records.run_folder import REPORT

# A later command that grades the model must be given these again.
LABEL_OPTIONS = {"labels", "masks", "mask_values", "binary_masks"}


def audit(
    model: ModelPath,
    data: AuditData,
    output: Output,
    flags: Flags[AuditOptions],
    service: Service,
) -> None:
    options = flags.keywords()
    with _resumable(), client_for(service) as client:
        result = client.audit(model, data, output, **options)
    label_options = flags.as_typed(without=AuditOptions.model_fields.keys() - LABEL_OPTIONS)
    _print(result, Paths.for_shell(model, data, output, label_options))


def demo(service: Service, output: Output = Path("weaklink-demo")) -> None:
    model = Path(str(files("weaklink_models") / "fashion.onnx"))
    data = Path(str(files("weaklink_models") / "fashion.npz"))
    with _resumable(), client_for(service) as client:
        result = client.audit(model, data, output, preprocess="unit")
        concepts = client.concepts(model, data, output / "concepts", preprocess="unit")
    _print(result, Paths.for_shell(model, data, output))
    print()
    print_concepts(concepts, shown=3)


def _print(result: Audit, paths: Paths) -> None:
    summary = result.summary
    print_reading(summary.reading)
    print_outline(outlines.of_audit(Figures(result.record), paths))
    device = "GPU" if summary.device == "cuda" else "CPU"
    say()
    say(f"The sweep took {summary.sweep.seconds:,.1f} s on the {device}.")
    say(f"Open {result.folder}/{REPORT} for the pictures, and every channel, class and image.")


@contextlib.contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print("Stopped. Run the same command again to resume.", file=sys.stderr)
        raise
