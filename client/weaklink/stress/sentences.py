"""A stress test in words, for the terminal, notebooks and the page. The mildest harm comes first."""

from collections import Counter
from collections.abc import Iterator

from weaklink.conditions.catalogue import KINDS
from weaklink.decisions import NOTHING
from weaklink.outline import Block, Heading
from weaklink.stress import tables
from weaklink.stress.advice import CHECKS, advice
from weaklink.stress.carriers_words import carriers_outline
from weaklink.stress.record import ConditionFigures, HarmedImage, Loss, StressSummary
from weaklink.tasks import TASKS
from weaklink.wording import capitalised, counted, listed, points, share

NAMED_CLASSES = 3
NAMED_KINDS = 4


def outline(summary: StressSummary) -> Iterator[Block]:
    yield Heading(headline(summary))
    yield from reasons(summary)
    yield from what_to_do(summary)
    for group in tables.groups(summary):
        yield ""
        yield Heading(tables.TITLES[group])
        yield tables.overview(summary, group)
    yield from tables.footnotes(summary)
    if summary.carriers:
        yield ""
        yield from carriers_outline(summary.carriers)


def leading(summary: StressSummary) -> ConditionFigures | None:
    return summary.by_key[summary.leading] if summary.leading else None


def _unclear(summary: StressSummary) -> list[ConditionFigures]:
    unclear = [each for each in summary.conditions if each.status == "unclear"]
    return sorted(unclear, key=lambda each: -each.overall_loss)


def _suspect(summary: StressSummary) -> ConditionFigures | None:
    """Picks the costliest condition in doubt whose own interval lies wholly above the tolerance."""
    suspects = (x for x in _unclear(summary) if x.losses[0].interval[0] > summary.tolerance)
    return next(suspects, None)


def standing(summary: StressSummary) -> str:
    """Gives the page's class for the colour of the headline."""
    return "failed" if summary.leading else "undecided" if _unclear(summary) else "passed"


def headline(summary: StressSummary) -> str:
    harms = "harms" if summary.labelled else "changes the answers of"
    if lead := leading(summary):
        peers = [x for x in summary.conditions if x.status == "harmful" and x.group == lead.group]
        if lead.group == "camera" and len(peers) > 1:
            return f"The mildest condition that {harms} {summary.model} is {lead.words}."
        return f"{capitalised(lead.words)} {harms} {summary.model}."
    if suspect := _suspect(summary):
        harm = "harm" if summary.labelled else "change the answers of"
        return f"{capitalised(suspect.words)} may {harm} {summary.model}, but the images are too few to be sure."
    if _unclear(summary):
        return f"Too few images to tell what {harms} {summary.model}."
    if expected := [each.words for each in summary.conditions if each.status == "harmful"]:
        return f"Only {listed(expected)} {harms} {summary.model}, as it would any model."
    if summary.screened:
        return f"No condition that was measured in full {harms} {summary.model}."
    return f"No condition that was tried {harms} {summary.model}."


def reasons(summary: StressSummary) -> Iterator[str]:
    """Says what lies behind the headline."""
    if lead := leading(summary):
        yield f"On {images_of(summary)}, it {effect(summary, lead.losses[0])}."
        yield from victims(summary, lead)
        yield from _other_breaks(summary, lead)
    elif suspect := _suspect(summary):
        yield f"On {images_of(summary)}, it {effect(summary, suspect.losses[0])}."
        yield (
            "That is short of proof, since one of the many figures that the test compares could "
            "fall so far by chance."
        )
    elif unclear := _unclear(summary):
        likeliest = unclear[0]
        largest = max(likeliest.losses, key=lambda each: each.loss)
        yield f"On {images_of(summary)}, {likeliest.words} {effect(summary, largest)}."
        others = f", nor for {counted(len(unclear) - 1, 'other condition')}" * (len(unclear) > 1)
        yield f"These images can neither prove nor rule out a harm for it{others}."
    else:
        cleared = [each for each in summary.conditions if each.status == "harmless"]
        worst = max(cleared, key=lambda each: each.losses[0].loss)
        yield (
            f"On {images_of(summary)}, the model holds under {counted(len(cleared), 'condition')}. "
            f"The one that costs most is {worst.words}, which {effect(summary, worst.losses[0])}."
        )


def _other_breaks(summary: StressSummary, lead: ConditionFigures) -> Iterator[str]:
    kinds = [x for x in summary.kinds if x.group != "code" and x.name != lead.name]
    others = {kind.title: summary.by_key[kind.breaks_at] for kind in kinds if kind.breaks_at}
    if not others:
        return
    steepest = max(others.values(), key=lambda each: each.overall_loss)
    fall = f"{steepest.words}, which costs {tables.cost(summary, steepest.losses[0])}"
    if len(others) == 1:
        yield f"The model also breaks under {fall}."
    else:
        yield (
            f"The model also breaks under {listed(others, NAMED_KINDS)}. With each at the mildest "
            f"strength that does harm, the worst is {fall}."
        )


def images_of(summary: StressSummary) -> str:
    total = sum(summary.class_sizes)
    part = f"{summary.images:,} of " if summary.images < total else ""
    return f"{part}{counted(total, 'image')}{'' if summary.labelled else ' with no labels'}"


def effect(summary: StressSummary, loss: Loss) -> str:
    """Completes "The condition ...", with the loss and its interval."""
    low, high = map(points, loss.interval)
    if loss.aspect == "false":
        noun = summary.words.target
        kind, whole = ("false", "true ones") if summary.labelled else ("new", "that the model had")
        return (
            f"adds {points(loss.loss)} {kind} {noun}s for every 100 {whole} "
            f"(95% interval {low} to {high})"
        )
    if not summary.labelled and loss.aspect == "accuracy":
        noun = "answer" if TASKS[summary.task].picks_one_class else summary.words.target
        return (
            f"changes {share(loss.loss)} of the {noun}s that the model was sure of "
            f"(95% interval {max(loss.interval[0], 0):.1%} to {loss.interval[1]:.1%})"
        )
    return (
        f"takes {_subject(summary, loss)} from {share(loss.clean)} to {share(loss.changed)}: a loss "
        f"of {points(loss.loss)} points (95% interval {low} to {high})"
    )


def _subject(summary: StressSummary, loss: Loss) -> str:
    name = tables.aspect_name(summary, loss.aspect)
    if loss.class_index is None:
        return f"the {name}"
    return f"the {name} of {summary.names[loss.class_index]}"


def victims(summary: StressSummary, condition: ConditionFigures) -> Iterator[str]:
    """Names the classes that suffer under a harmful condition, and the class that absorbs their errors."""
    first = condition.losses[0]
    if condition.not_finite:
        yield f"The model gives NaN or infinity on {counted(condition.not_finite, 'image')}."
    if suffering := [loss for loss in condition.suffering if loss.class_index != first.class_index]:
        falls = (
            f"{summary.names[loss.class_index]} ({loss.clean:.0%} to {loss.changed:.0%})"
            for loss in suffering
            if loss.class_index is not None
        )
        also = " also" if first.aspect == "class" else ""
        name = capitalised(tables.aspect_name(summary, "class"))
        yield f"{name}{also} falls clearly for {listed(falls, NAMED_CLASSES)}."
    elif first.aspect in ("accuracy", "metric") and len(condition.per_class) > 1:
        worst, _, before, after = tables.classes_table(summary, [condition]).rows[0]
        if before != after:
            name = tables.aspect_name(summary, "class")
            yield f"No one class's fall is clear, but {worst} loses most ({name} from {before} to {after})."
    yield from _destination(summary, condition)


def _destination(summary: StressSummary, condition: ConditionFigures) -> Iterator[str]:
    absorber = tables.absorber(summary, condition)
    if absorber is None:
        if condition.absorber and TASKS[summary.task].picks_one_class:
            yield "The errors scatter, and no class absorbs many."
        return
    part = f"{absorber.errors:,} of the {absorber.of_errors:,}"
    name = summary.names[absorber.class_index]
    if absorber is condition.false_class:
        yield f"{part} {tables.aspect_name(summary, 'false')} that it adds are {name}."
    elif absorber.class_index == NOTHING:
        yield f"{part} lost {summary.words.target}s vanish, and get no other class."
    else:
        yield f"{part} {'new errors' if summary.labelled else 'changes'} go to {name}."


def what_changed(summary: StressSummary, harmed: HarmedImage) -> str:
    """Says which objects, labels or regions an image loses and gains, as in "Loses cat. Adds dog."."""

    def named(classes: list[int]) -> str:
        counts = Counter(summary.names[index] for index in classes).most_common()
        return listed((f"{x} ({n})" if n > 1 else x for x, n in counts), NAMED_CLASSES)

    changes = {"Loses": harmed.lost, "Adds": harmed.added}
    return " ".join(f"{verb} {named(classes)}." for verb, classes in changes.items() if classes)


def what_to_do(summary: StressSummary) -> Iterator[str]:
    """Advises on the leading condition, and then on the costliest mistake in the code."""
    lead = leading(summary)
    if lead:
        yield advice(lead)
    elif _unclear(summary):
        is_sample = summary.images < sum(summary.class_sizes)
        yield (
            "Give a larger --sample to settle it."
            if is_sample
            else "Give more images to settle it."
        )
        if suspect := _suspect(summary):
            yield advice(suspect)
    mistakes = [
        each
        for each in summary.conditions
        if each.group == "code" and each.status == "harmful" and each != lead
        if not KINDS[each.name].breaks_any_model
    ]
    if mistakes:
        worst = max(mistakes, key=lambda each: each.losses[0].loss)
        yield (
            f"Check that your program {CHECKS[worst.name]}. {capitalised(worst.words)} would cost "
            f"{tables.cost(summary, worst.losses[0])}."
        )
    if lead and not summary.labelled:
        yield "A changed answer need not be a wrong one. With labels, the test measures the loss."
