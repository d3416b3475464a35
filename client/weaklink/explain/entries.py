"""Explain each decision about some images: find its evidence, and then its channels."""

from dataclasses import dataclass

from weaklink.arrays import Array
from weaklink.decisions import NOTHING
from weaklink.evidence.canvas import Canvas
from weaklink.explain.channels import SweptImage
from weaklink.explain.deletion import EvidenceLocator, Located
from weaklink.explain.record import MAPS, Explained
from weaklink.progress import Reporter
from weaklink.subject.prepared import Prepared
from weaklink.tasks.tracking import Decision, DecisionTracker

# Only this many of an image's objects are explained, the most confident ones.
MOST_OBJECTS = 8


@dataclass(frozen=True)
class Explanation:
    # The image's row in the data.
    row: int
    entry: Explained
    # The leading map, at the input's size. An image with no decision has none.
    evidence: Array | None = None


def explain_decisions(
    tracker: DecisionTracker, data: Prepared, seed: int, reporter: Reporter
) -> list[Explanation]:
    """Give an explanation for each decision, and an empty one for each image that has none."""
    by_image = tracker.decisions(data.inputs)
    if crowded := sum(len(decisions) > MOST_OBJECTS for decisions in by_image):
        reporter.note(
            f"In {crowded} of the images, only the {MOST_OBJECTS} most confident objects are explained."
        )
    by_image = [decisions[:MOST_OBJECTS] for decisions in by_image]

    # All the maps come first, since the service keeps either its gradients or its sweep.
    locator = EvidenceLocator(tracker, Canvas(data), seed, reporter)
    located: dict[Decision, Located] = {}
    with reporter.task("Finding the evidence", len(by_image)) as advance:
        for decisions in by_image:
            located |= zip(decisions, locator.locate(decisions) if decisions else [], strict=True)
            advance(1)

    explanations = []
    channels = sum(layer.channels for layer in tracker.model.layers)
    with reporter.task("Suppressing each channel", channels * sum(map(bool, by_image))) as advance:
        for row, (name, decisions) in enumerate(zip(data.dataset.ids, by_image, strict=True)):
            if decisions:
                swept = SweptImage(tracker, data.inputs, decisions, advance)
                explanations += [_explanation(name, x, swept, located[x]) for x in decisions]
            else:
                empty = Explained(image=name, prediction=NOTHING, runner_up=NOTHING)
                explanations.append(Explanation(row, empty))
    return explanations


def _explanation(name: str, decision: Decision, swept: SweptImage, located: Located) -> Explanation:
    clean = swept.outcome(decision)
    flips = swept.flips(decision)
    effects = swept.effects(decision, located.estimates)
    channels = [effect.channel for effect in effects]
    entry = Explained(
        image=name,
        decision=decision.number,
        box=decision.box,
        prediction=decision.class_index,
        score=clean.score,
        runner_up=clean.rival,
        runner_up_score=clean.rival_score,
        channels=channels,
        effects=effects,
        flipping_channels=len(flips),
        flipped_together=None if flips else swept.flipped_together(decision, channels),
        map=f"{MAPS}/{decision.row}-{decision.number}.npy",
        deletions=located.deletions,
        shares=located.shares,
        random_scores=located.random_scores,
    )
    return Explanation(decision.row, entry, located.leading_map)
