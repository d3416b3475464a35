"""The findings that lead an audit: proven shortcuts, and classes that the model hardly knows."""

from weaklink.audit.report.addresses import Links
from weaklink.audit.report.finding import Finding, Paths
from weaklink.audit.schema import AuditSummary, PerClass
from weaklink.audit.shortcuts.schema import Shortcut
from weaklink.decisions import NOTHING
from weaklink.schema import Box
from weaklink.wording import counted, share

NAMED_CLASSES = 5


def _place_of(box: Box) -> str:
    """Says where in the input a box lies, as in "at the bottom right"."""
    across = ("left", "", "right")[int(1.5 * (box[0] + box[2]))]
    down = ("top", "", "bottom")[int(1.5 * (box[1] + box[3]))]
    place = f"{down} {across}".strip()
    return f"at the {place}" if place else "in the centre"


def shortcut_finding(summary: AuditSummary, shortcut: Shortcut, paths: Paths) -> Finding:
    name = summary.classes[shortcut.class_index]
    left, top, right, bottom = shortcut.box
    place = "that moves from image to image" if shortcut.moves else _place_of(shortcut.box)
    where = f"In {shortcut.examples[0].image} it lies" if shortcut.moves else "It lies"
    kept = shortcut.kept_when_covered
    evidence = [
        f"Pasted on images of other classes, it turned {shortcut.dragged:.0%} of {shortcut.pasted} "
        f"into {name} ({shortcut.interval[0]:.0%} to {shortcut.interval[1]:.0%}). "
        f"Control patches turned {f'at most {shortcut.control:.0%}' if shortcut.control else 'none'}.",
        f"{where} {left:.0%} to {right:.0%} across the input, and {top:.0%} to {bottom:.0%} down. "
        f"The channels that pass it on: {', '.join(map(summary.channel_name, shortcut.channels))}.",
        f"Of {shortcut.examined} images that the model calls {name}, {shortcut.carriers} were found to carry it. "
        f"With it covered, {kept} of those {'is' if kept == 1 else 'are'} still called {name}.",
    ]
    step = "If the patch is no part of what the class means, retrain on images without it."
    if 4 * kept < shortcut.carriers:
        step += (
            f" The model knows {name} mostly by the patch, so only retraining can teach it {name}."
        )
    command = ""
    # A repair is held to the model's accuracy, so it needs labels.
    if summary.labelled:
        step += " Until then, a repair turns the patch down, if that keeps within its budget of accuracy:"
        command = f"weaklink repair {paths.model} {paths.data} --audit {paths.audit} --export repaired.onnx"
    headline = f"Shortcut: a mark {place} makes the model say {name}."
    links = [Links(summary).of_class(shortcut.class_index)]
    links += map(Links(summary).channel, shortcut.channels)
    return Finding("shortcut", headline, evidence, step, links, shortcut=shortcut, command=command)


def failing_classes(summary: AuditSummary) -> list[Finding]:
    """Reports the classes that the model hardly knows, in one finding, if there are any."""
    if not (failing := summary.failing_classes):
        return []
    others = f" and {len(failing) - 1} more" if len(failing) > 1 else ""
    headline = f"The model hardly knows {summary.names[failing[0].class_index]}{others}."
    evidence = [_failure(summary, entry) for entry in failing[:NAMED_CLASSES]]
    look = "look at those images"
    if summary.task in ("classify", "detect"):
        look = "explain a few of the images with `weaklink explain`"
    step = (
        f"Check those labels, and {look}. If the labels are right, retrain with more such images."
    )
    links = [Links(summary).of_class(entry.class_index) for entry in failing[:NAMED_CLASSES]]
    return [Finding("failing", headline, evidence, step, links)]


def _failure(summary: AuditSummary, entry: PerClass) -> str:
    recall = share(entry.recall, entry.recall_interval)
    tried = counted(entry.tried, summary.words.target)
    text = f"It gets {recall} of {tried} of {summary.names[entry.class_index]} right"
    if not entry.confusions:
        return f"{text}."
    other = entry.confusions[0].other
    mistake = "misses it" if other == NOTHING else f"takes it for {summary.names[other]}"
    return f"{text}, and most often {mistake}."
