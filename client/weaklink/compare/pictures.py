"""Pictures of the images on which a candidate decides otherwise than the reference."""

from dataclasses import replace

from weaklink.audit.decision_pictures import picture_pair
from weaklink.audit.report.keys import image_key
from weaklink.compare.evidence import Answers
from weaklink.compare.record import RunName
from weaklink.compare.runs import SideBySide
from weaklink.decisions import Decisions
from weaklink.gate.clean_sections import shown_hashes
from weaklink.page.overlays import SIDE, whole_picture
from weaklink.page.thumbnails import input_pictures, picture, thumbnail


def pair_key(digest: str) -> str:
    """Names the picture that has the reference's boxes or map beside the candidate's."""
    return f"both-{image_key(digest)}"


def pictures_of(pair: SideBySide, answers: Answers, run: RunName) -> dict[str, bytes]:
    """Draws what the page shows, as JPEG files by key. No model runs again for it."""
    data = pair.data
    task = pair.subject.task
    pictures = input_pictures(data)
    rows = {digest: row for row, digest in enumerate(data.hashes)}
    for digest in shown_hashes(answers.changes[answers.candidate[run]]):
        image = picture(data, rows[digest])
        if task.sees_whole_images:
            image = whole_picture(data, rows[digest], image)
        pictures[image_key(digest)] = thumbnail(image, SIDE)
    if task.sees_whole_images:
        info = pair.subject.model.info
        for changed in pair.candidate[run].disagreements:
            reference = _without_weak(changed.reference, info.candidate_threshold)
            candidate = _without_weak(changed.candidate, info.candidate_threshold)
            content = picture_pair(data, changed.row, (reference, candidate), info.threshold)
            pictures[pair_key(data.hashes[changed.row])] = content
    return pictures


def _without_weak(decisions: Decisions, least_score: float) -> Decisions:
    """Drops the objects that only mAP counts, since hundreds of boxes would hide the picture."""
    if not len(decisions.boxes):
        return decisions
    kept = decisions.scores >= least_score
    classes = decisions.classes[kept]
    return replace(
        decisions, classes=classes, scores=decisions.scores[kept], boxes=decisions.boxes[kept]
    )
