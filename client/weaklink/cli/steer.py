"""The command line of `weaklink steer`."""

from typing import Annotated

from typer import Option

import weaklink
from weaklink.cli.arguments import SavedAudit, Service, client_for
from weaklink.cli.flags import Flags
from weaklink.cli.output import print_outline
from weaklink.repair.steering.options import SteeringOptions


def steer(
    folder: SavedAudit,
    source: Annotated[str, Option("--from", metavar="CLASS", help="A name or an index.")],
    target: Annotated[str, Option("--to", metavar="CLASS", help="A name or an index.")],
    flags: Flags[SteeringOptions],
    service: Service,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    options = flags.keywords()
    audit = weaklink.load(folder)
    with client_for(service) as client:
        result = client.steer(audit, source, target, **options)
    if as_json:
        print(result.model_dump_json(indent=1))
    else:
        print_outline(result.outline)
