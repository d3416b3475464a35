"""Say what to do, what is expected and what is guaranteed, for the terminal and the page alike."""

from weaklink.outline import Table
from weaklink.uncertainty.guarantee import MOST_LABELS, RISK
from weaklink.uncertainty.record import Rule, Threshold, Trust
from weaklink.uncertainty.scores import SCORES
from weaklink.wording import counted, share


def percent(accuracy: float) -> str:
    """Writes an accuracy that the user named, with all of its digits."""
    return f"{100 * accuracy:.10g}%"


def headline(trust: Trust) -> str:
    score = SCORES[trust.score]
    rule = trust.rule
    if rule is None:
        end = "lowest" if score.sign > 0 else "highest"
        return f"Have a person check the images with the {end} {score.words} first."
    wanted = f"{percent(rule.accuracy)} accuracy"
    if rule.status == "not_reached":
        return f"No threshold on the {score.words} brings the model to {wanted}."
    if rule.threshold is None:
        return f"There are too few labels to guarantee {wanted}. It would take {_needed(rule)}."
    if trust.keeps_all(rule.threshold):
        return f"The model reaches {wanted} by itself, with no image passed on to a person."
    return (
        f"For {wanted}, pass an image on to a person if {_condition(trust, rule.threshold)}. "
        f"That is about {_rough(rule.threshold.passed_on)} of the images."
    )


def details(trust: Trust, decides_pixels: bool) -> list[str]:
    """Says what stands behind the headline, and what to do if there is no guarantee."""
    rule = trust.rule
    if rule is None and decides_pixels:
        return [
            "A segmenter's score is the mean over the image's pixels. A threshold with a "
            "guaranteed accuracy is given only for a classifier."
        ]
    if rule is None:
        return [
            "Without labels, no accuracy can be promised. For a threshold, run this on a few "
            "hundred labelled images that the model was not trained on."
        ]
    if rule.threshold:
        return _promise(trust, rule.accuracy, rule.threshold)
    return [_nearest(trust, rule), _next_step(trust, rule)]


def _promise(trust: Trust, accuracy: float, threshold: Threshold) -> list[str]:
    held_out = counted(trust.held_out_images, "held-out image")
    expected = f"Expected: {share(threshold.accuracy)} right, as on {held_out}."
    if not trust.keeps_all(threshold):
        passed_on = share(threshold.passed_on, threshold.passed_on_interval)
        expected = (
            f"Expected: {passed_on} passed on, and {share(threshold.accuracy)} of the rest right, "
            f"as on {held_out}. With none passed on, {share(trust.accuracy)} are right."
        )
    guaranteed = (
        f"Guaranteed: at least {percent(accuracy)} of the images that the model keeps are right. "
        f"At most 1 sample in {1 / RISK:.0f} is so lucky that this is false. It assumes that the "
        "model was not trained on your labelled images, and that new images are like them, with "
        "the same mix of classes."
    )
    return [expected, guaranteed]


def _nearest(trust: Trust, rule: Rule) -> str:
    best = rule.unproven
    assert best
    labelled = counted(trust.choosing_images + trust.held_out_images, "labelled image")
    action = "passing none on"
    if not trust.keeps_all(best):
        action = (
            f"passing on an image if {_condition(trust, best)} ({_rough(best.passed_on)} of them)"
        )
    outcome = f"{action} gives {share(best.accuracy)} accuracy on the {best.kept:,} kept"
    if rule.status == "not_reached":
        return f"On the {labelled}, {outcome}. No threshold does better."
    return f"On the {labelled}, {outcome}. That may be luck, so it is no promise."


def _next_step(trust: Trust, rule: Rule) -> str:
    step = "Label more images, and run this again. The number needed is a rough estimate."
    if rule.status == "not_reached":
        step = "Improve the model, or check whether its most trusted errors are wrong labels."
    lower = [x for x in trust.other_rules if x.threshold and x.accuracy < rule.accuracy]
    if lower:
        step += f" These labels do guarantee {percent(lower[-1].accuracy)}: "
        step += f"--accuracy {percent(lower[-1].accuracy)} gives that rule."
    return step


def why_it_leads(trust: Trust) -> str:
    score = SCORES[trust.score]
    lead = f"The images are ranked by the {score.words}, which is {score.meaning}."
    choosing = counted(trust.choosing_images, "image")
    if trust.chosen_by == "option":
        return f"{lead} You named it."
    if trust.chosen_by == "default":
        lack = "too few right and wrong answers" if trust.rule else "no labels"
        return (
            f"{lead} There are {lack} to show which score finds the errors best. This one takes "
            "a single pass, and did about as well as any on the classifiers that weaklink was tried on."
        )
    if trust.score == "confidence":
        return f"{lead} No other score clearly beat it on the {choosing} set aside to choose one."
    cost = "" if score.code else " For a rule that takes a single pass, give --rank-by confidence."
    return f"{lead} It found the errors best on the {choosing} set aside to choose a score.{cost}"


def scores_table(trust: Trust) -> Table:
    rows = [
        [SCORES[x.score].words, f"{x.auroc:.3f}", SCORES[x.score].meaning]
        for x in trust.scores
        if x.auroc is not None
    ]
    return Table(["Score", ">AUROC", "What it is"], rows)


def auroc_note(trust: Trust) -> str:
    return (
        "The AUROC is the chance that a score trusts a right answer more than a wrong one. "
        f"These are of the {counted(trust.held_out_images, 'held-out image')}, which had no say in "
        "the choice of a score."
    )


def rules_table(trust: Trust) -> Table:
    """Lists what each of a few accuracies would take."""
    rules = [trust.rule, *trust.other_rules] if trust.rule else []
    rows = [
        [percent(rule.accuracy), *_rule_cells(trust, rule)]
        for rule in sorted(rules, key=lambda rule: rule.accuracy)
    ]
    return Table(["To guarantee", "Pass an image on", ">Passed on", ">Expected accuracy"], rows)


def _rule_cells(trust: Trust, rule: Rule) -> list[str]:
    threshold = rule.threshold
    if rule.status == "not_reached":
        return ["no threshold reaches it", "-", "-"]
    if threshold is None:
        return [f"unknown: it takes {_needed(rule)}", "-", "-"]
    when = "never" if trust.keeps_all(threshold) else f"if {_condition(trust, threshold)}"
    return [when, share(threshold.passed_on), share(threshold.accuracy)]


def _condition(trust: Trust, threshold: Threshold) -> str:
    score = SCORES[trust.score]
    return f"its {score.words} is {'below' if score.sign > 0 else 'above'} {threshold.value!r}"


def _needed(rule: Rule) -> str:
    if rule.labels_needed is None:
        return f"over {counted(MOST_LABELS, 'labelled image')}"
    return f"about {counted(rule.labels_needed, 'labelled image')}"


def _rough(fraction: float) -> str:
    return f"{fraction:.0%}" if 0.05 < fraction < 0.95 else share(fraction)
