"""`weaklink uncertainty` from start to end.

When `run` is called, the model is uploaded, the data is ready, and the folder is known to be free.
"""

from weaklink.command import DataCommand
from weaklink.errors import InputError
from weaklink.layers import Layer
from weaklink.page.spreadsheet import as_csv
from weaklink.records.commit import Commit
from weaklink.records.run_folder import REPORT
from weaklink.subject.prepared import NO_LABEL, Prepared
from weaklink.subject.record import RunIdentity
from weaklink.subject.subject import Subject
from weaklink.uncertainty.dropout import chosen_layers, dropout_factors, dropout_layers
from weaklink.uncertainty.options import UncertaintyOptions
from weaklink.uncertainty.ranking import Measurements, error_auroc
from weaklink.uncertainty.record import (
    LEAST_TRUSTED,
    RANKING,
    UNCERTAINTY,
    Trust,
    UncertaintyFolder,
    UncertaintySummary,
)
from weaklink.uncertainty.result import Uncertainty
from weaklink.uncertainty.rule_code import rule_code
from weaklink.uncertainty.trust import find_trust, labelled_rows, unlabelled_trust
from weaklink.uncertainty.view import page


class UncertaintyCommand(DataCommand[UncertaintyOptions, Uncertainty]):
    """Find when to trust the model, and which images to pass on to a person."""

    name = "uncertainty"
    options_type = UncertaintyOptions
    folder_type = UncertaintyFolder
    tasks = ("classify", "segment")

    def run(self, subject: Subject, data: Prepared, options: UncertaintyOptions) -> Uncertainty:
        if subject.task.decides_pixels and options.rank_by not in (None, "confidence", "dropout"):
            raise InputError(
                f"A segmenter has no {options.rank_by}. Use --rank-by confidence or dropout."
            )
        layers = chosen_layers(subject.model)
        # Every option joins the identity by itself. Only what `layers` came to mean must be given.
        identity = self.identify(RunIdentity, subject, data, layers=[x.tensor for x in layers])
        if self.folder is None:
            return self._measure(subject, data, layers, commit=None)

        # The files of a commit appear together when the block ends, or not at all. A command that
        # writes only its summary and a page can call `self.save` instead.
        with self.folder.saving(identity) as commit:
            result = self._measure(subject, data, layers, commit)
            summary = UncertaintySummary(
                **dict(identity),
                spec=subject.spec,
                trust=result.trust,
                own_dropout=result.own_dropout,
                auroc=result.auroc,
                baseline_auroc=result.baseline_auroc,
                classes=data.names,
                reading=subject.reading,
            )
            for name, table in ((RANKING, result.images), (LEAST_TRUSTED, result.least_trusted)):
                commit.text(name, as_csv(table.to_pylist(), table.column_names))
            commit.text(REPORT, page(result, data, subject.model.files.path.name, options.images))
            commit.json(UNCERTAINTY, summary)
        return result

    def _measure(
        self, subject: Subject, data: Prepared, layers: list[Layer], commit: Commit | None
    ) -> Uncertainty:
        options = self.options
        factors = dropout_factors(layers, options.passes, options.rate, options.seed)
        measured = Measurements(subject, data)
        title = f"{options.passes} passes with dropout"
        with self.reporter.task(title, len(data.dataset)) as advance:
            measured.take(factors, commit, options.images, advance)
        trust = self._trust(measured, data)
        code = rule_code(trust, subject.model.info, options, layers)
        ranking = measured.by_dropout()
        return Uncertainty(
            trust=trust.model_copy(update={"code": code}),
            least_trusted=measured.least_trusted(trust),
            images=ranking,
            layers=layers,
            passes=options.passes,
            own_dropout=layers == dropout_layers(subject.model),
            auroc=error_auroc(ranking, "uncertainty"),
            baseline_auroc=error_auroc(ranking, "baseline"),
            maps=measured.maps,
            reading=subject.reading,
        )

    def _trust(self, measured: Measurements, data: Prepared) -> Trust:
        options = self.options
        rows = labelled_rows(data.labels != NO_LABEL, data.value_hashes)
        if not len(rows):
            return unlabelled_trust(options.rank_by)
        answers = measured.answers().of_rows(rows)
        return find_trust(answers, options.accuracy, options.rank_by, options.seed)
