"""Draw the page of a ranking: the rule, the curve behind it, and the least trusted images."""

from dataclasses import dataclass
from typing import Any

import pyarrow.compute as pc

from weaklink.page.render import render
from weaklink.page.thumbnails import input_pictures, picture, thumbnail
from weaklink.subject.prepared import Prepared
from weaklink.uncertainty import sentences
from weaklink.uncertainty.record import ScoreQuality, Trust
from weaklink.uncertainty.result import Uncertainty
from weaklink.uncertainty.scores import SCORES

LEAST_TRUSTED_SHOWN = 27
TRUSTED_ERRORS_SHOWN = 9
PICTURE_SIDE = 168
# The vertical axis spans one of these, up to 100%, so that each quarter of it is a round number.
AXIS_SPANS = (0.04, 0.08, 0.2, 0.4, 0.6, 0.8, 1.0)


@dataclass(frozen=True)
class Curves:
    """The accuracy against the share passed on, for the leading score and for one other."""

    lead: ScoreQuality
    other: ScoreQuality
    # The vertical axis starts here.
    floor: float


def page(result: Uncertainty, data: Prepared, title: str, with_pictures: bool) -> str:
    def shown(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        for row in rows:
            image = picture(data, row["row"]) if with_pictures else None
            row["picture"] = image and thumbnail(image, PICTURE_SIDE)
        return rows

    ranked = result.least_trusted
    errors = []
    if result.trust.rule:
        wrong = ranked.filter(pc.field("prediction") != pc.field("label"))
        errors = wrong[-TRUSTED_ERRORS_SHOWN:].to_pylist()[::-1]
    return render(
        "uncertainty/report.html",
        title=title,
        result=result,
        trust=result.trust,
        sentences=sentences,
        scores=SCORES,
        curves=_curves(result.trust),
        least_trusted=shown(ranked[:LEAST_TRUSTED_SHOWN].to_pylist()),
        trusted_errors=shown(errors),
        pictures=input_pictures(data) if with_pictures else {},
    )


def _curves(trust: Trust) -> Curves | None:
    if trust.rule is None:
        return None
    by_name = {quality.score: quality for quality in trust.scores}
    lead = by_name[trust.score]
    other = by_name["confidence" if trust.score == "dropout" else "dropout"]
    lowest = min(trust.rule.accuracy, *(accuracy for _, accuracy in lead.curve + other.curve))
    span = next(span for span in AXIS_SPANS if 1 - span <= lowest)
    return Curves(lead, other, 1 - span)
