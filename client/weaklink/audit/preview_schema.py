"""The `previews` of audit.json: the few images that the report shows as the model saw them."""

from weaklink.schema import Box, OfClass, Schema


class Mark(OfClass):
    """A label or a decision: a class, an object, or a region."""

    # A decision has a probability, unless it is a region.
    score: float | None = None
    # Only an object has a box.
    box: Box | None = None


class Preview(Schema):
    image: str
    # This is null if the images have no labels.
    labels: list[Mark] | None
    decisions: list[Mark]

    @property
    def classes(self) -> set[int]:
        return {mark.class_index for mark in (*(self.labels or ()), *self.decisions)}
