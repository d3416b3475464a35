"""connect, audit, load."""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, Self, Unpack

from weaklink.audit.options import AuditOptions, Request
from weaklink.audit.reopen import reopen
from weaklink.audit.result import Audit
from weaklink.audit.setup import open_sources
from weaklink.audit.steer import Steering, steer, steering_goal
from weaklink.audit.steps import run_audit
from weaklink.confusion.dictionary import Class
from weaklink.data.prepare import sizes_of
from weaklink.data.sources import Data, open_data
from weaklink.errors import InputError, ServiceError
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.record.concepts import CONCEPTS, ConceptRecord
from weaklink.record.files import temporary_space
from weaklink.record.folder import RUN, Record
from weaklink.record.run import check_usable
from weaklink.study.concepts import ConceptOptions, check_options, run_concepts
from weaklink.study.result import Concepts
from weaklink.study.targets import host_of
from weaklink.study.uncertainty import UNCERTAINTY, Uncertainty, UncertaintyOptions, run_uncertainty
from weaklink.study.visualize import Drawing, VisualizeOptions, run_visualize
from weaklink.transport.base import Transport
from weaklink.transport.channel import Channel
from weaklink.transport.files import ModelFiles
from weaklink.transport.private import PrivateServer

Device = Literal["auto", "cpu", "cuda"]
PathLike = str | os.PathLike[str]


class Client:
    """Made by `connect`. Close it, or use it in a `with` block."""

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
        self, model: PathLike | Model, *, scores: str = "", shape: Sequence[int] = ()
    ) -> Model:
        """Send a model, unless the service already holds it.

        `scores` names the output with the class scores, and `shape` is that of one input.
        """
        if isinstance(model, Model):
            shape = shape or model.description.image_shape
            uploaded = Model.describe(self._transport, model.files, scores or model.output, shape)
            return uploaded.set_up_as(model)
        return Model.describe(self._transport, ModelFiles.find(Path(model)), scores, shape)

    def upload_for(
        self, model: PathLike | Model, scores: str, sizes: Iterable[tuple[int, ...]]
    ) -> Model:
        """`upload`, for a model that may declare a free size and run at only one of these."""
        try:
            return self.upload(model, scores=scores)
        except InputError as error:
            for size in sizes if "--size" in str(error) else ():
                for shape in (size, (3, *size), (*size, 3), (1, *size), (*size, 1)):
                    with contextlib.suppress(InputError):
                        return self.upload(model, scores=scores, shape=shape)
            raise

    def audit(
        self,
        model: PathLike | Model,
        data: Data,
        output: PathLike | None = None,
        **options: Unpack[AuditOptions],
    ) -> Audit:
        """Sweep a classifier and score its graphs.

        With `output`, the audit is saved in that folder, and the same call resumes it.
        """
        started = time.monotonic()
        request = Request.of(options)
        reporter = Reporter(self._progress)
        saved = None if output is None else Path(output)
        sources = open_sources(data, request, reporter)
        if saved:
            check_output(saved, RUN, sources.dataset.path, sources.holdout_path)
        uploaded = self.upload_for(model, request.scores, sizes_of(request.data, sources.dataset))
        with contextlib.nullcontext(saved) if saved else _scratch_folder() as folder:
            record = run_audit(uploaded, sources, Path(folder), request, reporter, started)
        return Audit(record, saved)

    def steer(
        self,
        audit: Audit | PathLike,
        source: Class,
        target: Class,
        *,
        max_accuracy_loss: float = 0.05,
        export: PathLike | None = None,
        model: PathLike | None = None,
        data: Data = None,
        holdout: Data = None,
    ) -> Steering:
        """Move predictions from `source` to `target` by turning channels off.

        `model`, `data` and `holdout` are needed only if they are not where the audit found them.
        """
        reporter = Reporter(self._progress)
        audit = audit if isinstance(audit, Audit) else load(audit)
        goal = steering_goal(audit, source, target, max_accuracy_loss)
        reopened = reopen(
            self._transport, audit, Path(model) if model else None, data, holdout, reporter
        )
        return steer(
            audit, reopened, goal, max_accuracy_loss, Path(export) if export else None, reporter
        )

    def concepts(
        self,
        model: PathLike | Model,
        data: Data,
        output: PathLike | None = None,
        **options: Unpack[ConceptOptions],
    ) -> Concepts:
        """Form a classifier's or a segmentation network's concepts, with their graph and trails."""
        check_options(options)
        reporter = Reporter(self._progress)
        saved = None if output is None else Path(output)
        dataset = open_data(data, reporter, need_labels=False)
        if saved:
            check_output(saved, CONCEPTS, dataset.path)
        uploaded = self.upload_for(model, options.get("scores", ""), sizes_of(options, dataset))
        return Concepts(run_concepts(uploaded, dataset, saved, options, reporter), saved)

    def uncertainty(
        self,
        model: PathLike | Model,
        data: Data,
        output: PathLike | None = None,
        **options: Unpack[UncertaintyOptions],
    ) -> Uncertainty:
        """Rank images, or map pixels, by the variance of their probabilities under dropout."""
        reporter = Reporter(self._progress)
        saved = None if output is None else Path(output)
        dataset = open_data(data, reporter, need_labels=False)
        if saved:
            check_output(saved, UNCERTAINTY, dataset.path)
        uploaded = self.upload_for(model, options.get("scores", ""), sizes_of(options, dataset))
        return run_uncertainty(uploaded, dataset, saved, options, reporter)

    def visualize(
        self,
        model: PathLike | Model,
        output: PathLike | None = None,
        **options: Unpack[VisualizeOptions],
    ) -> list[Drawing]:
        """Draw what excites channels, concepts or classes.

        If `output` holds an audit or concepts, the pictures join its report, and the default
        targets are its weakest channels or its concepts.
        """
        folder = None if output is None else Path(output)
        host = host_of(folder)
        sizes = [host.shape] if host else sizes_of(options)
        uploaded = self.upload_for(
            model, options.get("scores") or (host.scores if host else ""), sizes
        )
        return run_visualize(uploaded, folder, options, Reporter(self._progress))


def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    with temporary_space("keep an audit that has no folder"):
        return tempfile.TemporaryDirectory()


def check_output(folder: Path, marker: str, *data: Path | None) -> None:
    check_usable(folder, marker)
    for path in filter(None, data):
        if folder.resolve().is_relative_to(path.resolve()):
            raise InputError(
                f"{folder} is inside the data, where it would be read as a class. "
                "Choose a folder outside it."
            )


def connect(
    address: str | None = None,
    *,
    device: Device = "auto",
    cluster: Any = None,
    token: str | None = None,
    tls_ca: PathLike | None = None,
    insecure: bool = False,
    progress: bool = False,
) -> Client:
    """Connect to HOST:PORT or tls://HOST:PORT or, with no address, start a private service.

    `cluster` is a Dask scheduler's address, or a Dask cluster, to spread the work over instead.
    `token`, `tls_ca` and `insecure` default to WEAKLINK_TOKEN, WEAKLINK_TLS_CA and
    WEAKLINK_INSECURE. `progress` shows bars and messages on standard error.
    """
    if device not in ("auto", "cpu", "cuda"):
        raise InputError(f"The device is {device!r}. Use auto, cpu or cuda.")
    transport: Transport
    if address and cluster is not None:
        raise InputError(
            "Give --server or --cluster, not both. WEAKLINK_SERVER counts as --server."
        )
    if cluster is not None:
        transport = _cluster(cluster, device)
    elif address:
        authority = tls_ca or os.environ.get("WEAKLINK_TLS_CA")
        transport = Channel(
            address,
            token=token or os.environ.get("WEAKLINK_TOKEN"),
            tls_ca=Path(authority) if authority else None,
            insecure=insecure or os.environ.get("WEAKLINK_INSECURE", "").lower() in ("1", "true"),
        )
    else:
        server = PrivateServer(device)
        transport = Channel(server.address, private=server)
    if device not in ("auto", transport.info.device):
        transport.close()
        raise ServiceError(
            f"You asked for {device}, and the server runs on {transport.info.device}. "
            "Use another server, or --device auto."
        )
    return Client(transport, progress)


def _cluster(cluster: Any, device: Device) -> Transport:
    try:
        from weaklink.transport.cluster import Cluster
    except ModuleNotFoundError:
        raise InputError(
            "--cluster needs Dask. Install weaklink with its [cluster] extra."
        ) from None
    return Cluster(cluster, device)


def load(folder: PathLike) -> Audit:
    """Open a saved audit. It needs neither the service, the model nor the images."""
    return Audit(Record.read(Path(folder)), Path(folder))


def load_concepts(folder: PathLike) -> Concepts:
    """Open a saved concepts folder."""
    return Concepts(ConceptRecord.read(Path(folder)), Path(folder))
