"""Put decisions and flips into messages."""

import numpy as np

from weaklink_proto.tensors import Array, encode
from weaklink_proto.v1 import weaklink_pb2 as pb
from weaklink_service.analyses import suppress, sweep
from weaklink_service.analyses.candidate import NoDecisions
from weaklink_service.tasks.classify import Classify
from weaklink_service.tasks.detect import Detect
from weaklink_service.tasks.task import Decisions, Task


def decisions(decided: Decisions) -> pb.Decisions:
    return pb.Decisions(
        classes=decided.classes.tolist(),
        scores=decided.scores.tolist(),
        boxes=decided.boxes.ravel().tolist(),
        pixels=None if decided.pixels is None else encode(decided.pixels),
        is_not_finite=isinstance(decided, NoDecisions),
    )


def clean(task: Task, event: sweep.Clean) -> pb.Clean:
    if isinstance(task, Classify):
        scores = np.stack([decided.scores for decided in event.decisions])
        return pb.Clean(first_image=event.first_image, scores=encode(scores))
    return pb.Clean(first_image=event.first_image, decisions=map(decisions, event.decisions))


def swept_flips(task: Task, event: sweep.Flips) -> pb.Flips:
    return pb.Flips(
        layer=event.layer.tensor,
        settled=event.settled,
        images=event.images.tolist(),
        channels=event.channels.tolist(),
        after=event.flips["after"].tolist(),
        cosines=event.cosines.tolist(),
        value_ratios=event.value_ratios.tolist(),
        shifts=encode(event.shifts),
        changes=None if isinstance(task, Classify) else _changes(task, event.flips),
    )


def joint_flips(task: Task, found: suppress.JointFlips) -> pb.JointFlips:
    changes = _changes(task, found.flips)
    return pb.JointFlips(sets=found.sets.tolist(), images=found.images.tolist(), changes=changes)


def _changes(task: Task, flips: Array) -> pb.Changes:
    return pb.Changes(
        decisions=flips["decision"].tolist(),
        before=flips["before"].tolist(),
        after=flips["after"].tolist(),
        within=flips["within"].tolist(),
        boxes=flips["box"].ravel().tolist() if isinstance(task, Detect) else (),
    )
