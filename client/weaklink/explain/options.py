"""What an explanation can be asked for."""

from pathlib import Path
from typing import Annotated, Any

from weaklink.audit.options import ReadAsAudited
from weaklink.options.base import Flag, LayerNames
from weaklink.records.identity import Exempt
from weaklink.subject.options import TaskOptions


class ExplainOptions(TaskOptions, ReadAsAudited):
    # Python may give an `Audit` in place of its folder.
    audit: Annotated[
        Any,
        Flag("Read the model as this audit did, and show similar patches.", "DIR", takes=Path),
        Exempt.COVERED,
    ] = None
    layers: LayerNames = ()
