"""The findings that lead an audit: proven shortcuts, and classes that the model hardly knows."""

from weaklink.audit.report.addresses import Links
from weaklink.audit.report.finding import Finding, Paths
from weaklink.audit.schema import AuditSummary
from weaklink.audit.shortcuts.schema import Shortcut
from weaklink.decisions import NOTHING
from weaklink.schema import Box
from weaklink.wording import counted, share

NAMED_CLASSES = 5


def place_of(box: Box) -> str:
    """Such as "at the bottom right"."""
    across = ("left", "", "right")[int(1.5 * (box[0] + box[2]))]
    down = ("top", "", "bottom")[int(1.5 * (box[1] + box[3]))]
    return (
        f"at the {down} {across}".replace("  ", " ").strip() if down or across else "in the centre"
    )


def of_shortcut(summary: AuditSummary, shortcut: Shortcut, paths: Paths) -> Finding:
    name = summary.classes[shortcut.class_index]
    left, top, right, bottom = shortcut.box
    place = "that moves from image to image" if shortcut.moves else place_of(shortcut.box)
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
    links = [
        Links(summary).of_class(shortcut.class_index),
        *map(Links(summary).channel, shortcut.channels),
    ]
    return Finding("shortcut", headline, evidence, step, links, shortcut=shortcut, command=command)


def of_failing_classes(summary: AuditSummary) -> list[Finding]:
    if not (failing := summary.failing_classes):
        return []
    names = summary.names
    evidence = []
    for own in failing[:NAMED_CLASSES]:
        tried = counted(own.tried, summary.words.target)
        text = f"It gets {share(own.recall, own.recall_interval)} of {tried} of {names[own.class_index]} right"
        for mistake in own.confusions[:1]:
            does = (
                "misses it" if mistake.other == NOTHING else f"takes it for {names[mistake.other]}"
            )
            text += f", and most often {does}"
        evidence.append(f"{text}.")
    others = f" and {len(failing) - 1} more" if len(failing) > 1 else ""
    can_explain = summary.task in ("classify", "detect")
    look = (
        "explain a few of the images with `weaklink explain`"
        if can_explain
        else "look at those images"
    )
    finding = Finding(
        "failing",
        f"The model hardly knows {names[failing[0].class_index]}{others}.",
        evidence,
        f"Check those labels, and {look}. If the labels are right, retrain with more such images.",
        [Links(summary).of_class(own.class_index) for own in failing[:NAMED_CLASSES]],
    )
    return [finding]


def search_coverage(summary: AuditSummary) -> str:
    """What the search for shortcuts can show. Empty if there was none."""
    if (search := summary.shortcut_search) is None:
        return ""
    if not search.searched:
        return "Shortcuts were not sought, for lack of time or of images."
    proven = (
        f"{counted(len(summary.shortcuts), 'shortcut')} proven"
        if summary.shortcuts
        else "none proven"
    )
    return (
        f"Shortcuts were sought in {search.searched} of {search.classes} labelled or often predicted classes, "
        f"on up to "
        f"{counted(search.images, 'image')} of each: {proven}. The search sees only small patches "
        "that these images carry, so it cannot rule out other shortcuts, or backdoors."
    )
