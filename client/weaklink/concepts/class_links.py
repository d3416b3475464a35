"""Link the concepts of the last layer to the classes that the model predicts."""

from collections.abc import Mapping, Sequence

from weaklink.concepts.class_totals import ClassTotals, class_totals
from weaklink.concepts.class_trails import MOST_IMAGES
from weaklink.concepts.schema import ClassEdge, ClassFound, Concept
from weaklink.concepts.study import Study
from weaklink.subject.prepared import Prepared


def link_to_classes(
    study: Study, concepts: Sequence[Concept]
) -> tuple[dict[int, ClassTotals], list[ClassEdge]]:
    """Zero each concept of the last layer. Return each class's totals, and the edges into them."""
    last = [concept for concept in concepts if concept.layer == study.model.chosen[-1]]
    with study.reporter.task("Linking concepts to classes", None):
        totals = class_totals(study, study.rows, [concept.members for concept in last], MOST_IMAGES)
    edges = [
        ClassEdge(source=concept.id, class_index=index, weight=fall)
        for index in sorted(totals)
        for concept, fall in zip(last, totals[index].falls.tolist(), strict=True)
    ]
    return totals, edges


def predicted_classes(
    data: Prepared, totals: Mapping[int, ClassTotals], thresholds: Mapping[int, float]
) -> list[ClassFound]:
    """List the classes: the data's own first, then the most often predicted, then the smallest."""
    labelled = set(data.labels.tolist())

    def rank(index: int) -> tuple[bool, int, float, int]:
        return index not in labelled, -totals[index].images, totals[index].area, index

    return [
        ClassFound(
            class_index=index,
            images=totals[index].images,
            example=data.dataset.ids[totals[index].examples[0]],
            threshold=thresholds.get(index),
        )
        for index in sorted(totals, key=rank)
    ]
