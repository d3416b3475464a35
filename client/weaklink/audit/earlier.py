"""Read other images as an earlier audit read its own."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from weaklink.audit.record import AuditRecord
from weaklink.audit.schema import AuditSummary
from weaklink.data.schema import Fact
from weaklink.data.sources.dataset import Dataset
from weaklink.data.split import balanced_order, strata
from weaklink.errors import InputError
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.subject.adjusted_reading import read_adjusted
from weaklink.subject.calibration.candidates import YOURS
from weaklink.subject.known_reading import read_as
from weaklink.subject.label_checks import best_order, check_labels
from weaklink.subject.options import DataOptions
from weaklink.subject.prepare import Prepared, class_orders, require_one_class_each, shown_names
from weaklink.wording import listed

CHECKED_LABELS = 128


@dataclass(frozen=True)
class EarlierAudit:
    """One whose reading of a model another command uses again."""

    record: AuditRecord
    folder: Path | None

    @property
    def summary(self) -> AuditSummary:
        return self.record.summary

    def allows_pictures(self, reporter: Reporter) -> bool:
        """An audit's --no-images holds for every page that is made from its images. It says so."""
        if not self.summary.settings.images:
            reporter.note(
                "The audit was made with --no-images, so the page shows none of its images. "
                "To see them, run the audit again without that option."
            )
        return self.summary.settings.images

    def require_same_decisions(self, options: DataOptions) -> None:
        """Options that say what the model's outputs mean may repeat the audit's, and not change them."""
        summary = self.summary
        audited = {
            "scores": summary.identity.output,
            "task": summary.task,
            "threshold": summary.threshold,
            "candidate_threshold": summary.candidate_threshold,
            "objectness": summary.settings.task.objectness,
            "background": summary.settings.task.background,
            "map_scores": summary.settings.task.map_scores,
        }
        for name, own in audited.items():
            given = getattr(options, name, None)
            if given not in (None, "") and not _is_same(given, own):
                raise InputError(
                    f"The audit did not read the model with --{name.replace('_', '-')} {given}. "
                    "Leave out that option, or --audit."
                )

    def can_read(self, options: DataOptions) -> bool:
        """An audit of ready arrays has no preprocessing that options could adjust."""
        return self.summary.identity.preprocessing is not None or not options.given_preprocessing()

    def read(
        self, model: Model, dataset: Dataset, options: DataOptions, reporter: Reporter
    ) -> Prepared:
        """Other images, with no labels. An option replaces only its own part of the audit's reading."""
        summary = self.summary
        known = summary.identity.preprocessing
        names = summary.classes if options.classes is None else shown_names(model, options)
        if known and (given := options.given_preprocessing()):
            data = read_adjusted(model, dataset, known, given, names, reporter)
        else:
            data = replace(read_as(model, dataset, known, names, reporter), reading=summary.reading)
        if data.reading and options.classes is not None:
            classes = Fact(value=listed(names, 12), source=YOURS)
            data = replace(data, reading=data.reading.model_copy(update={"classes": classes}))
        return data

    def read_labelled(
        self, model: Model, dataset: Dataset, options: DataOptions, reporter: Reporter
    ) -> Prepared:
        """Labels that could map to the classes in several ways take the one that the model bears out."""
        require_one_class_each(dataset)
        data = self.read(model, dataset, options, reporter)
        if dataset.labels is None:
            return data
        named = options.model_copy(update={"classes": options.classes or self.summary.classes})
        try:
            orders = class_orders(model, dataset, named)
        except InputError:
            orders = class_orders(model, dataset, options)
        rows = balanced_order(strata(dataset), np.arange(len(dataset)), seed=0)[:CHECKED_LABELS]
        predictions = model.predict(data.inputs.subset(rows)).argmax(axis=1)
        order = best_order(orders, rows, predictions, options.trust_labels)
        check_labels(
            model,
            order,
            rows,
            [predictions],
            "your options" if options.given_preprocessing() else "the audit's preprocessing",
            options.trust_labels,
            reporter,
        )
        return replace(data, labels=order.labels)


def _is_same(given: object, own: object) -> bool:
    """A threshold has been through float32."""
    if isinstance(given, float) and isinstance(own, float):
        return math.isclose(given, own, rel_tol=1e-6)
    return given == own
