"""How often an audit finds a planted slice, and how often it reports one in shuffled data.

    python benchmarks/slice_errors.py [MODEL DATA] --accuracy 0.75

The model is a classifier, and the data has 1,000 images or more. A draw keeps the classes and the
looks of 1,000 of them, makes up a table, and draws which images the model gets right. The audit's
own search then runs on that, with all of its looks.
"""

import argparse
from pathlib import Path

import numpy as np

import weaklink
from weaklink.audit.clean_run import CleanRun
from weaklink.audit.options import AuditOptions
from weaklink.audit.slices.findings import SliceFindings, find_slices
from weaklink.audit.steps import AuditCommand
from weaklink.progress import Reporter
from weaklink.tasks.classify.grader import class_outcomes

MODELS = Path(__file__).parents[1] / "models"
IMAGES = 1000
TENTH = IMAGES // 10
GAP = 0.2
# Each class's accuracy lies within this of the model's.
CLASS_SPREAD = 0.08
# False alarms are rare, so it takes this many times the draws to count them.
SHUFFLED_DRAWS = 5


def clean_run(client: weaklink.Client, model: Path, data: Path) -> CleanRun:
    command = AuditCommand(AuditOptions(), None, Reporter())
    subject, prepared = command.prepare(client.upload(model).transport, model, data)
    return CleanRun(subject.model, prepared, command.reporter)


def made_up_table(generator: np.random.Generator) -> dict[str, np.ndarray]:
    """Ten sites of equal size, and four columns that say nothing."""
    return {
        "site": generator.permutation(IMAGES) % 10,
        "camera": generator.choice(["left", "right", "rear"], IMAGES),
        "is_night": generator.random(IMAGES) < 0.3,
        "age": generator.integers(18, 90, IMAGES),
        "serial": generator.permutation(IMAGES),
    }


def search(
    clean: CleanRun, rows: np.ndarray, table: dict[str, np.ndarray], is_right: np.ndarray
) -> SliceFindings:
    data = clean.data
    data.dataset.columns.clear()
    for name, values in table.items():
        cells = np.full(len(data.dataset), "", object)
        cells[rows] = values.astype(str)
        data.dataset.columns[name] = cells
    classes = data.grader.classes
    predictions = (data.labels[rows] + ~is_right) % classes
    clean.audited.is_known[:] = False
    clean.audited.keep(class_outcomes(rows, predictions, data.labels, classes))
    return find_slices(clean, seed=0)


def is_reported(
    clean: CleanRun, seed: int, accuracy: float, planted: str, has_table: bool, is_exact: bool
) -> bool:
    """Says whether one draw reports the planted slice, or any slice if none is planted."""
    generator = np.random.default_rng(seed)
    rows = np.sort(generator.choice(len(clean.data.dataset), IMAGES, replace=False))
    table = made_up_table(generator)
    inside = np.zeros(IMAGES, bool)
    if planted == "site":
        inside = table["site"] == 3
    elif planted == "brightness":
        inside[np.argsort(clean.looks.of(rows)["brightness"])[:TENTH]] = True
    by_class = generator.permutation(np.linspace(-1, 1, clean.data.grader.classes)) * CLASS_SPREAD
    chances = accuracy + by_class[clean.data.labels[rows]] - GAP * inside
    luck = chances - generator.random(IMAGES)
    is_right = luck > 0
    if is_exact:
        for part, share in ((inside, accuracy - GAP), (~inside, accuracy)):
            is_right[part] = luck[part] > np.quantile(luck[part], 1 - share)
    if not planted:
        is_right = generator.permutation(is_right)
    found = search(clean, rows, table if has_table else {}, is_right)
    return any(not planted or weak.by == planted for weak in found.slices)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path, default=MODELS / "fashion.onnx")
    parser.add_argument("data", nargs="?", type=Path, default=MODELS / "fashion.npz")
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--accuracy", type=float, default=0.9, help="outside the planted slice")
    arguments = parser.parse_args()
    with weaklink.connect() as client:
        clean = clean_run(client, arguments.model, arguments.data)

    def share(planted: str, has_table: bool, is_exact: bool) -> str:
        found = [
            is_reported(clean, seed, arguments.accuracy, planted, has_table, is_exact)
            for seed in range(arguments.draws if planted else SHUFFLED_DRAWS * arguments.draws)
        ]
        return f"{np.mean(found):.1%} of {len(found):,}"

    print("| Planted | Table | Exactly 20 points worse | 20 points worse on average |")
    print("|---|---|---|---|")
    for planted, has_table in (("site", True), ("brightness", True), ("brightness", False)):
        shares = [share(planted, has_table, is_exact) for is_exact in (True, False)]
        print(f"| {planted} | {has_table} | {' | '.join(shares)} |", flush=True)
    print(f"Shuffled data gives a slice in {share('', True, False)}.")


if __name__ == "__main__":
    main()
