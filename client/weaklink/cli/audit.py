"""`weaklink audit` and `weaklink demo`."""

import contextlib
import sys
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

from weaklink.audit.options import AuditOptions
from weaklink.cli.arguments import AuditData, ModelPath, Output, Service, client_for
from weaklink.cli.concepts import print_concepts
from weaklink.cli.flags import Flags
from weaklink.cli.summary import print_summary


def audit(
    model: ModelPath,
    data: AuditData,
    output: Output,
    flags: Flags[AuditOptions],
    service: Service,
) -> None:
    """Suppress each channel in turn, and find those that decisions hang on."""
    options = flags.keywords()
    with _resumable(), client_for(service) as client:
        result = client.audit(model, data, output, **options)
    print_summary(result)


def demo(service: Service, output: Output = Path("weaklink-demo")) -> None:
    """Audit a small Fashion-MNIST classifier that comes with weaklink, and show its concepts."""
    model = str(files("weaklink_models") / "fashion.onnx")
    data = str(files("weaklink_models") / "fashion.npz")
    with _resumable(), client_for(service) as client:
        result = client.audit(model, data, output, preprocess="unit")
        concepts = client.concepts(model, data, output / "concepts", preprocess="unit")
    print_summary(result)
    print()
    print_concepts(concepts, shown=3)


@contextlib.contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print("Stopped. Run the same command again to resume.", file=sys.stderr)
        raise
