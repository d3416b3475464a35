"""The client: a method for each command."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeVar

from weaklink.api.audit import Audit, load
from weaklink.audit.earlier import EarlierAudit
from weaklink.audit.options import AuditOptions
from weaklink.audit.record import AuditFolder
from weaklink.audit.reopen import audited_model
from weaklink.audit.sources import open_sources
from weaklink.audit.steps import run_audit
from weaklink.concepts.options import ConceptOptions
from weaklink.concepts.record import ConceptsFolder
from weaklink.concepts.result import Concepts
from weaklink.concepts.steps import run_concepts
from weaklink.contrast.options import ContrastOptions
from weaklink.contrast.record import ContrastFolder
from weaklink.contrast.steps import Contrast, pair_to_contrast, run_contrast
from weaklink.data.images.configs import declared_task
from weaklink.data.labels.lookup import Class
from weaklink.data.sources.dataset import Dataset
from weaklink.data.sources.given_images import open_images
from weaklink.data.sources.opening import Data, open_data
from weaklink.decisions import AS_FOUND, TaskChoice
from weaklink.explain.map_export import ExportedMap, export_map
from weaklink.explain.options import ExplainOptions
from weaklink.explain.record import ExplainFolder
from weaklink.explain.steps import Explanations, prepare_to_explain, require_few, run_explain
from weaklink.export import check_destination
from weaklink.model import Model, upload, upload_again
from weaklink.progress import Deadline, Reporter
from weaklink.records.run_folder import RunFolder
from weaklink.remote.model_files import ModelFiles
from weaklink.remote.transport import Transport
from weaklink.repair.options import RepairOptions
from weaklink.repair.record import RepairFolder
from weaklink.repair.steps import Repair, RepairSources, require_a_goal, run_repair
from weaklink.steering.options import SteeringOptions
from weaklink.steering.schema import Steering
from weaklink.steering.steps import run_steering
from weaklink.subject.options import DataOptions, DecisionOptions, UploadOptions
from weaklink.subject.prepare import likely_size
from weaklink.subject.single_images import UsersReading
from weaklink.subject.unlabelled import require_class_scores
from weaklink.uncertainty.options import UncertaintyOptions
from weaklink.uncertainty.record import UncertaintyFolder
from weaklink.uncertainty.steps import Uncertainty, run_uncertainty
from weaklink.visualize.earlier_run import read_earlier_run
from weaklink.visualize.options import VisualizeOptions
from weaklink.visualize.record import Drawing, DrawingsFolder
from weaklink.visualize.steps import run_visualize

PathLike = str | os.PathLike[str]


class Client:
    """Made by `connect`. Close it, or use it in a `with` block.

    A method's keywords are the fields of its command's options, such as `AuditOptions`.
    """

    def __init__(self, transport: Transport, progress: bool = False) -> None:
        self._transport = transport
        self._progress = progress

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    @property
    def device(self) -> str:
        return self._transport.info.device

    def upload(
        self,
        model: PathLike | Model,
        *,
        scores: str = "",
        shape: Sequence[int] = (),
        size_hint: Sequence[int] = (),
        **keywords: Any,
    ) -> Model:
        """Send a model, unless the service already holds it.

        `scores` names the output with the class scores, and `shape` is that of one input.
        `size_hint` is the size of your images, for a model that runs at none of the usual sizes.
        The other keywords name the task, or say how to read image files and class names:
        `preprocess`, `classes` and the rest. Commands that are given the model take those over.
        """
        options = UploadOptions.checked(keywords)
        choice = TaskChoice(**options.task_keywords())
        reading = UsersReading(
            _with_own(
                model, {x: own for x, own in keywords.items() if x in DataOptions.model_fields}
            )
        )
        size_hint = size_hint or likely_size(options)
        if isinstance(model, Model) and choice == AS_FOUND:
            choice = model.choice
        choice = replace(choice, task=choice.task or declared_task(options.classes))
        if isinstance(model, Model):
            shape = shape or model.info.image_shape
            uploaded = upload_again(
                model, self._transport, scores or model.named_scores, shape, choice
            )
        else:
            uploaded = upload(
                self._transport, ModelFiles.find(Path(model)), scores, shape, size_hint, choice
            )
        return replace(uploaded, reading=reading)

    def audit(
        self, model: PathLike | Model, data: Data, output: PathLike | None = None, **keywords: Any
    ) -> Audit:
        """Sweep a model and score its graphs.

        With `output`, the audit is saved in that folder, and the same call resumes it.
        """
        started = time.monotonic()
        options = AuditOptions.checked(_with_own(model, keywords))
        reporter = Reporter(self._progress)
        sources = open_sources(data, options, reporter)
        folder = _claimed(AuditFolder, output, sources.dataset.path, sources.holdout_path)
        uploaded = self._upload_for(model, options, sources.dataset)
        record = run_audit(uploaded, sources, folder, options, reporter, started)
        return Audit(record, folder.path if folder else None)

    def explain(
        self, model: PathLike | Model, images: Any, output: PathLike | None = None, **keywords: Any
    ) -> Explanations:
        """Show why a classifier or a detector decides as it does about one image, or several.

        They are files, folders, PIL images or arrays. With `output`, a page is written there.
        """
        options = ExplainOptions.checked(_with_own(model, keywords))
        reporter = Reporter(self._progress)
        dataset = open_images(images, reporter)
        require_few(dataset)
        audit = _earlier_if_given(options.audit)
        folder = _claimed(ExplainFolder, output)
        uploaded = self._upload_for(model, options, dataset, audit)
        data = prepare_to_explain(uploaded, dataset, audit, options, reporter)
        return run_explain(data, audit, folder, options.seed, reporter)

    def export_map(self, model: PathLike | Model, path: PathLike, **keywords: Any) -> ExportedMap:
        """Write a classifier with the Grad-CAM map of its top class as one more output."""
        options = ExplainOptions.checked(_with_own(model, keywords))
        uploaded = self._upload_for(model, options, audit=_earlier_if_given(options.audit))
        return export_map(uploaded, Path(path), options)

    def contrast(
        self,
        audit: Audit | PathLike,
        first: Class,
        second: Class,
        output: PathLike | None = None,
        **keywords: Any,
    ) -> Contrast:
        """Find the concepts that tell two classes apart. With `output`, a page is written there."""
        options = ContrastOptions.checked(keywords)
        earlier = _earlier(audit)
        pair = pair_to_contrast(earlier.record, first, second)
        folder = _claimed(ContrastFolder, output)
        return run_contrast(
            self._transport, earlier, pair, folder, options, Reporter(self._progress)
        )

    def repair(
        self, model: PathLike | Model, data: Data, output: PathLike | None = None, **keywords: Any
    ) -> Repair:
        """Turn down the fewest channels that mend `failures`, or an `audit`'s shortcuts; or those of `off`.

        `data` holds ordinary images. The result is false, and nothing is exported, if no repair holds.
        """
        options = RepairOptions.checked(_with_own(model, keywords))
        deadline = Deadline(options.time_budget)
        reporter = Reporter(self._progress)
        audit = _earlier_if_given(options.audit)
        require_a_goal(options, audit)
        failures = None if options.failures is None else open_data(options.failures, reporter)
        sources = RepairSources(open_data(data, reporter), failures, audit)
        folder = _claimed(
            RepairFolder, output, sources.dataset.path, failures.path if failures else None
        )
        uploaded = self._upload_for(model, options, sources.dataset, audit)
        if options.export:
            check_destination(options.export, uploaded.files)
        return run_repair(uploaded, sources, folder, options, deadline, reporter)

    def steer(
        self, audit: Audit | PathLike, source: Class, target: Class, **keywords: Any
    ) -> Steering:
        """Move predictions from `source` to `target` by turning channels off."""
        options = SteeringOptions.checked(keywords)
        earlier = _earlier(audit)
        reporter = Reporter(self._progress)
        return run_steering(
            self._transport, earlier.record, earlier.folder, source, target, options, reporter
        )

    def concepts(
        self, model: PathLike | Model, data: Data, output: PathLike | None = None, **keywords: Any
    ) -> Concepts:
        """Form a classifier's or a segmentation network's concepts, with their graph and trails."""
        options = ConceptOptions.checked(_with_own(model, keywords))
        reporter = Reporter(self._progress)
        dataset = open_data(data, reporter, prefer_labels=False)
        folder = _claimed(ConceptsFolder, output, dataset.path)
        uploaded = self._upload_for(model, options, dataset)
        require_class_scores(uploaded, "concepts")
        record = run_concepts(uploaded, dataset, folder, options, reporter)
        return Concepts(record, folder.path if folder else None)

    def uncertainty(
        self, model: PathLike | Model, data: Data, output: PathLike | None = None, **keywords: Any
    ) -> Uncertainty:
        """Rank images, or map pixels, by the variance of their probabilities under dropout."""
        options = UncertaintyOptions.checked(_with_own(model, keywords))
        reporter = Reporter(self._progress)
        dataset = open_data(data, reporter, prefer_labels=False)
        folder = _claimed(UncertaintyFolder, output, dataset.path)
        uploaded = self._upload_for(model, options, dataset)
        require_class_scores(uploaded, "uncertainty")
        return run_uncertainty(uploaded, dataset, folder, options, reporter)

    def visualize(
        self, model: PathLike | Model, output: PathLike | None = None, **keywords: Any
    ) -> list[Drawing]:
        """Draw what excites channels, concepts or classes.

        If `output` holds an audit or concepts, the pictures join its report, and the default
        targets are its weakest channels or its concepts.
        """
        options = VisualizeOptions.checked(_with_own(model, keywords))
        folder = _claimed(DrawingsFolder, output)
        earlier = read_earlier_run(folder.path) if folder else None
        if earlier:
            scores = options.scores or earlier.scores
            uploaded = self.upload(model, scores=scores, size_hint=earlier.input_shape)
        else:
            uploaded = self._upload_for(model, options)
        return run_visualize(uploaded, folder, earlier, options, Reporter(self._progress))

    def _upload_for(
        self,
        model: PathLike | Model,
        options: DataOptions,
        dataset: Dataset | None = None,
        audit: EarlierAudit | None = None,
    ) -> Model:
        if audit:
            audit.require_same_decisions(options)
            path = model.files.path if isinstance(model, Model) else Path(model)
            return audited_model(self._transport, audit.record, audit.folder, path)
        keywords = options.task_keywords() if isinstance(options, DecisionOptions) else {}
        if options.classes is not None:
            keywords["classes"] = options.classes
        return self.upload(
            model, scores=options.scores, size_hint=likely_size(options, dataset), **keywords
        )


def _with_own(model: PathLike | Model, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """An uploaded model brings how its images and classes are read, unless the keywords say otherwise.

    An earlier audit among them says it all.
    """
    if keywords.get("audit") is not None:
        return dict(keywords)
    own = model.reading.keywords if isinstance(model, Model) and model.reading else {}
    return {**own, **keywords}


def _earlier(audit: Audit | PathLike) -> EarlierAudit:
    audit = audit if isinstance(audit, Audit) else load(audit)
    return EarlierAudit(audit.record, audit.folder)


def _earlier_if_given(audit: Audit | PathLike | None) -> EarlierAudit | None:
    return None if audit is None else _earlier(audit)


Folder = TypeVar("Folder", bound=RunFolder)


def _claimed(kind: type[Folder], output: PathLike | None, *data: Path | None) -> Folder | None:
    return None if output is None else kind(output).claim(*data)
