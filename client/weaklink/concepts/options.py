"""What a study of concepts can be asked for."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PositiveFloat, PositiveInt

from weaklink.concepts.schema import ClusterBy
from weaklink.options.base import Flag, LayerNames, WithPictures
from weaklink.records.identity import Exempt
from weaklink.subject.options import MaskOptions

# Python may give a mapping from ids to names in place of the file.
ConceptNames = Annotated[
    Any,
    Flag("Your names for concepts, a line each: relu2/1: stripes", "FILE", takes=Path),
    Exempt.SAME_RESULT,
]


class ConceptOptions(MaskOptions):
    layers: LayerNames = ()
    names: ConceptNames = None
    cluster_by: Annotated[ClusterBy, Flag("What makes channels alike.")] = "filters"
    distance: Annotated[
        PositiveFloat | None, Flag("Cut the tree here, instead of by silhouette.", "X")
    ] = None
    threshold: Annotated[
        float, Field(ge=0, lt=1), Flag("The score that an edge must pass.", "X")
    ] = 0.1
    sample: Annotated[
        PositiveInt | None, Flag("Use at most this many images.", "N"), Exempt.COVERED
    ] = None
    images: WithPictures = True
