"""How often the gate errs, by seeded simulation on audits of the demo model.

    python benchmarks/gate_errors.py --draws 1000

Each model is swept once, in full. A draw then keeps the flips of some images, which is just what
an audit of those images would have found.
"""

import argparse
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.compute as pc

import weaklink
from weaklink.audit.record import AuditRecord
from weaklink.audit.schema import AuditSummary, PerClass
from weaklink.data.split import balanced_order
from weaklink.gate.audit_pair import AuditPair
from weaklink.gate.evidence import Evidence
from weaklink.gate.findings import Verdict
from weaklink.gate.rules import Rules
from weaklink.gate.verdict import check

MODELS = Path(__file__).parents[1] / "models"
SAMPLES = (100, 300, 600)
SHIRT = 6
T_SHIRT = 0


def demo_records(client: weaklink.Client) -> tuple[AuditRecord, AuditRecord]:
    """Full audits of the demo model, and of a copy with noise in its weights."""
    model = onnx.load(MODELS / "fashion.onnx")
    generator = np.random.default_rng(0)
    for tensor in model.graph.initializer:
        values = onnx.numpy_helper.to_array(tensor)
        noisy = values * generator.normal(1, 0.05, values.shape).astype(values.dtype)
        tensor.CopyFrom(onnx.numpy_helper.from_array(noisy, tensor.name))
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder, "noisy.onnx"))
        plain, other = (
            client.audit(path, MODELS / "fashion.npz", preprocess="unit", holdout=0, images=False)
            for path in (MODELS / "fashion.onnx", Path(folder, "noisy.onnx"))
        )
    return plain.record, other.record


def audit_of(
    record: AuditRecord, data: np.ndarray, sample: int | None = None, seed: int = 0
) -> AuditRecord:
    """The audit of some rows of a full audit's images, with --sample."""
    summary = record.summary
    labels = record.images["label"].to_numpy()
    order = balanced_order(labels, data, seed)
    swept = np.sort(order[:sample])
    others = np.sort(order[len(order[:sample]) :])
    images = record.images.take(swept)
    rest = _with(record.images.take(others), "split", ["unswept"] * len(others))
    counts = {
        "images": len(data),
        "swept": len(swept),
        "scored": len(swept),
        "unswept": len(others),
    }
    changes = {
        "identity": summary.identity.model_copy(update={"images": str(sorted(data.tolist()))}),
        "counts": summary.counts.model_copy(update=counts),
        "settings": summary.settings.model_copy(update={"sample": sample}),
        "per_class": _per_class(summary, pa.concat_tables([images, rest])),
    }
    flips = record.flips.filter(pc.is_in(record.flips["image"], images["image"]))
    return AuditRecord(summary.model_copy(update=changes), flips, images, rest=rest)


def _per_class(summary: AuditSummary, predicted: pa.Table) -> list[PerClass]:
    """Count each class's images and recall again, for some of a full audit's images."""
    labels = predicted["label"].to_numpy()
    is_right = labels == predicted["prediction"].to_numpy()
    classes = []
    for whole in summary.per_class:
        in_class = labels == whole.class_index
        if size := int(in_class.sum()):
            counts = {"images": size, "sweepable": size, "predicted": size}
            recall = float(is_right[in_class].mean())
            classes.append(whole.model_copy(update=counts | {"recall": recall}))
    return classes


def _with(table: pa.Table, column: str, values: object) -> pa.Table:
    field = table.schema.field(column)
    return table.set_column(table.column_names.index(column), field, pa.array(values, field.type))


def verdict_on(new: AuditRecord, old: AuditRecord | None = None, **rules: object) -> Verdict:
    audit = Evidence(new)
    return check(audit, Rules().updated(rules), old and AuditPair(Evidence(old), audit))


def renamed(record: AuditRecord) -> AuditRecord:
    """As another file, so that the gate cannot tell from its hash that the model is the same."""
    identity = record.summary.identity.model_copy(update={"model": "another"})
    return replace(record, summary=record.summary.model_copy(update={"identity": identity}))


def against_itself(record: AuditRecord, draws: int) -> dict[str, Counter[str]]:
    generator = np.random.default_rng(1)
    found = dict[str, Counter[str]]()

    def count(case: str, new: AuditRecord, old: AuditRecord) -> None:
        found.setdefault(case, Counter())[verdict_on(new, old).status] += 1

    for draw in range(draws):
        rows = generator.permutation(len(record.images))
        first = rows[:1000]
        second = rows[1000:]
        sample = SAMPLES[draw % len(SAMPLES)]
        old = audit_of(record, first, sample, draw)
        count("another sample", audit_of(record, first, sample, draws + draw), old)
        count("other images", audit_of(record, second), audit_of(record, first))
        count("another file, the same sample", renamed(old), old)
        count(
            "another file, another sample",
            renamed(audit_of(record, first, sample, draws + draw)),
            old,
        )
    return found


def losing_a_class(record: AuditRecord, draws: int) -> Counter[str]:
    """One class of 100 images loses 20 points. Besides, a twentieth of each class trades outcomes."""
    generator = np.random.default_rng(2)
    found = Counter[str]()
    for draw in range(draws):
        rows = balanced_order(record.images["label"].to_numpy(), np.arange(2000), draw)[:1000]
        old = audit_of(record, rows)
        labels, predictions = (old.images[x].to_numpy().copy() for x in ("label", "prediction"))
        for label in range(10):
            traded = generator.choice(np.flatnonzero(labels == label), 5, replace=False)
            wrong = generator.permutation(
                np.flatnonzero((labels == label) & (predictions != label))
            )
            traded = traded[predictions[traded] == label][: len(wrong)]
            predictions[traded] = predictions[wrong[: len(traded)]]
            predictions[wrong[: len(traded)]] = label
        victim = draw % 10
        lost = generator.choice(
            np.flatnonzero((labels == victim) & (predictions == victim)), 20, replace=False
        )
        predictions[lost] = (victim + generator.integers(1, 10, 20)) % 10
        new = replace(old, images=_with(old.images, "prediction", predictions))
        found[verdict_on(renamed(new), old).status] += 1
    return found


def samples_against_the_whole(
    plain: AuditRecord, other: AuditRecord, draws: int
) -> dict[str, Counter[str]]:
    """On data whose classes have from 20 to 200 images, with limits within half of the true figure."""
    generator = np.random.default_rng(3)
    found = dict[str, Counter[str]]()
    labels = plain.images["label"].to_numpy()
    for draw in range(draws):
        sizes = generator.permutation([200, 200, 200, 150, 100, 50, 40, 30, 20, 20])
        data = np.concatenate(
            [generator.permutation(np.flatnonzero(labels == x))[:n] for x, n in enumerate(sizes)]
        )
        audits = [
            (audit_of(other, data, n, draw), audit_of(plain, data, n, draw))
            for n in (None, SAMPLES[draw % 3])
        ]
        whole = Evidence(audits[0][0])
        exposed = np.sum(whole.swept.column("prediction") == SHIRT)
        turned = whole.flipped(
            whole.flips[(whole.flips.before == SHIRT) & (whole.flips.after == T_SHIRT)]
        )
        factor = float(np.exp(generator.uniform(-0.4, 0.4)))
        rules = {
            "max_channel_drop": whole.channels["drop"][0].as_py() * factor,
            "protect": [
                {
                    "from": SHIRT,
                    "to": T_SHIRT,
                    "max_share": min(float(turned.sum() / exposed * factor), 1.0),
                }
            ],
            "fragility_tolerance": float(generator.uniform(0, 0.05)),
        }
        verdicts = [verdict_on(new, old, **rules).findings for new, old in audits]
        for true, estimated in zip(*verdicts, strict=True):
            statuses = {true.status, estimated.status}
            outcome = "contradicts" if statuses == {"passed", "failed"} else estimated.status
            found.setdefault(true.rule, Counter())[outcome] += 1
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=1000)
    draws = parser.parse_args().draws
    with weaklink.connect() as client:
        plain, other = demo_records(client)
    for case, counts in against_itself(plain, draws).items():
        print(f"Against itself, {case}: {dict(counts)}")
    print(f"A class loses 20 points: {dict(losing_a_class(plain, draws))}")
    for rule, counts in samples_against_the_whole(plain, other, draws).items():
        print(f"A sample's verdict on {rule}: {dict(counts)}")


if __name__ == "__main__":
    main()
