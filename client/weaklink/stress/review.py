"""Fill the gate's review from a stress test, and from its baseline if there is one."""

from weaklink.gate.review import Review, Section
from weaklink.stress.carriers_words import TITLE, carriers_sentences
from weaklink.stress.judging import Judgement
from weaklink.stress.judging_evidence import StressEvidence
from weaklink.stress.record import CLEAN, ConditionFigures, StressSummary
from weaklink.wording import counted, listed, points, share

UNCHANGED = "the unchanged images"
NOT_RUN = "not run"
SHOWN_CLASSES = 3


def stress_review(judgement: Judgement) -> Review:
    test = judgement.test
    summary = test.summary
    if pair := judgement.pair:
        sections = [_models(["Before", "After"], [pair.old, test]), _compared(pair.old, judgement)]
    else:
        sections = [_models(["This model"], [test]), _alone(judgement)]
    if summary.carriers:
        sections.append(Section(TITLE, carriers_sentences(summary.carriers), folded=True))
    return Review.of(summary.model, judgement.verdict, sections)


def _models(sides: list[str], tests: list[StressEvidence]) -> Section:
    def data(test: StressEvidence) -> str:
        images = counted(test.clean.total, "image")
        if not test.clean.is_complete:
            images = f"{len(test.clean):,} of {images}"
        labels = "" if test.summary.labelled else ", with no labels"
        return f"{test.summary.data or 'from Python'}: {images}{labels}"

    def scaling(summary: StressSummary) -> str:
        size = "x".join(map(str, summary.spec.input_shape.value))
        if (preprocessing := summary.spec.preprocessing) is None:
            return f"{size}, as stored"
        return f"{size}, {preprocessing.name}, {preprocessing.channel_order.upper()}"

    summaries = [test.summary for test in tests]
    rows = [
        ["Model", *(f"{summary.model} ({summary.settings.model[:8]})" for summary in summaries)],
        ["Data", *map(data, tests)],
        ["Input", *map(scaling, summaries)],
    ]
    return Section("Models and data", [], ["", *sides], rows)


def _note(judgement: Judgement) -> str:
    summary = judgement.test.summary
    note = "A condition is a change to the images that deployment may bring."
    if judgement.doubted:
        note += " Those in bold did not pass."
    if not summary.labelled:
        note += " With no labels, a model is held to its own decisions on the unchanged images."
    return note


def _alone(judgement: Judgement) -> Section:
    summary = judgement.test.summary
    conditions = sorted(summary.conditions, key=lambda condition: condition.accuracy)

    def row(condition: ConditionFigures) -> list[str]:
        suffering = (
            summary.names[x.class_index] for x in condition.suffering if x.class_index is not None
        )
        cost = points(summary.clean.accuracy - condition.accuracy)
        figures = [share(condition.accuracy), cost]
        return [condition.key, condition.words, *figures, listed(suffering, SHOWN_CLASSES)]

    rows = [[CLEAN, UNCHANGED, share(summary.clean.accuracy), "", ""], *map(row, conditions)]
    measure = summary.measure.capitalize()
    headers = ["Condition", "Meaning", f">{measure}", ">Points lost", "Classes that suffer"]
    return _table(judgement, headers, rows)


def _compared(old: StressEvidence, judgement: Judgement) -> Section:
    new = judgement.test
    words = {key: x.words for key, x in (old.conditions | new.conditions).items()}

    def accuracy(test: StressEvidence, run: str) -> float | None:
        return test.figures(run).accuracy if run == CLEAN or run in test.conditions else None

    def change(run: str) -> float | None:
        before = accuracy(old, run)
        after = accuracy(new, run)
        return None if before is None or after is None else after - before

    def row(run: str) -> list[str]:
        figures = [accuracy(test, run) for test in (old, new)]
        moved = change(run)
        return [
            run,
            words.get(run, UNCHANGED),
            *(NOT_RUN if figure is None else share(figure) for figure in figures),
            "" if moved is None else "+" * (moved > 0) + points(moved),
        ]

    runs = [CLEAN, *sorted(words, key=lambda run: change(run) or 0)]
    measure = new.summary.measure.capitalize()
    headers = ["Condition", "Meaning", f">{measure} before", ">After", ">Change, in points"]
    return _table(judgement, headers, list(map(row, runs)))


def _table(judgement: Judgement, headers: list[str], rows: list[list[str]]) -> Section:
    marked = [place for place, row in enumerate(rows) if row[0] in judgement.doubted]
    return Section("Each condition, the worst first", [_note(judgement)], headers, rows, marked)
