"""`weaklink uncertainty` from start to end.

When `run` is called, the model is uploaded, the data is ready, and the folder is known to be free.
"""

from weaklink.command import DataCommand
from weaklink.layers import Layer
from weaklink.page.spreadsheet import as_csv
from weaklink.records.commit import Commit
from weaklink.subject.prepared import Prepared
from weaklink.subject.record import RunIdentity
from weaklink.subject.subject import Subject
from weaklink.uncertainty.dropout import chosen_layers, dropout_factors, dropout_layers
from weaklink.uncertainty.options import UncertaintyOptions
from weaklink.uncertainty.ranking import error_auroc, rank_images
from weaklink.uncertainty.record import RANKING, UNCERTAINTY, UncertaintyFolder, UncertaintySummary
from weaklink.uncertainty.result import Uncertainty


class UncertaintyCommand(DataCommand[UncertaintyOptions, Uncertainty]):
    """Rank images, or map pixels, by how much dropout changes the prediction."""

    name = "uncertainty"
    options_type = UncertaintyOptions
    folder_type = UncertaintyFolder
    tasks = ("classify", "segment")

    def run(self, subject: Subject, data: Prepared, options: UncertaintyOptions) -> Uncertainty:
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
                own_dropout=result.own_dropout,
                auroc=result.auroc,
                baseline_auroc=result.baseline_auroc,
                classes=data.names,
                reading=subject.reading,
            )
            commit.text(RANKING, as_csv(result.images.to_pylist(), result.images.column_names))
            commit.json(UNCERTAINTY, summary)
        return result

    def _measure(
        self, subject: Subject, data: Prepared, layers: list[Layer], commit: Commit | None
    ) -> Uncertainty:
        passes = self.options.passes
        factors = dropout_factors(layers, passes, self.options.rate, self.options.seed)
        with self.reporter.task(f"{passes} passes with dropout", len(data.dataset)) as advance:
            ranking, maps = rank_images(subject, data, factors, commit, advance)
        return Uncertainty(
            images=ranking,
            layers=layers,
            passes=passes,
            own_dropout=layers == dropout_layers(subject.model),
            auroc=error_auroc(ranking, "uncertainty"),
            baseline_auroc=error_auroc(ranking, "baseline"),
            maps=maps,
            reading=subject.reading,
        )
