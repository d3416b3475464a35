"""Start a private service, or reach a shared one or a cluster."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from weaklink.api.client import Client
from weaklink.errors import InputError, ServiceError
from weaklink.options.base import Flag, OptionalPath, Options
from weaklink.remote.grpc_transport import GrpcTransport
from weaklink.remote.private_server import private_server
from weaklink.remote.transport import Transport

DeviceName = Literal["auto", "cpu", "cuda"]
PANEL = "Service"


class ConnectOptions(Options):
    address: Annotated[
        str | None,
        Flag(
            "HOST:PORT or tls://HOST:PORT. By default, a private service is started.",
            "ADDRESS",
            names=("--server",),
            panel=PANEL,
            variable="WEAKLINK_SERVER",
        ),
    ] = None
    # A scheduler's address, or a Dask cluster.
    cluster: Annotated[
        Any, Flag("A Dask scheduler to spread the work over.", "ADDRESS", takes=str, panel=PANEL)
    ] = None
    device: Annotated[
        DeviceName, Flag("cuda never falls back.", panel=PANEL, variable="WEAKLINK_DEVICE")
    ] = "auto"
    # These three default to WEAKLINK_TOKEN, WEAKLINK_TLS_CA and WEAKLINK_INSECURE.
    token: str | None = None
    tls_ca: OptionalPath = None
    insecure: bool = False
    # Show bars and messages on standard error.
    progress: bool = False


def connect(address: str | None = None, **keywords: Any) -> Client:
    """Connect to HOST:PORT or tls://HOST:PORT or, with no address, start a private service.

    The keywords are `device`, `cluster`, `token`, `tls_ca`, `insecure` and `progress`.
    """
    options = ConnectOptions.checked({"address": address, **keywords})
    transport = _transport(options)
    if options.device not in ("auto", transport.info.device):
        transport.close()
        raise ServiceError(
            f"You asked for {options.device}, and the server runs on {transport.info.device}. "
            "Use another server, or --device auto."
        )
    return Client(transport, options.progress)


def _transport(options: ConnectOptions) -> Transport:
    if options.address and options.cluster is not None:
        raise InputError(
            "Give --server or --cluster, not both. WEAKLINK_SERVER counts as --server."
        )
    if options.cluster is not None:
        return _dask_transport(options)
    if not options.address:
        server = private_server(options.device)
        return GrpcTransport(server.address, private=server)
    authority = options.tls_ca or os.environ.get("WEAKLINK_TLS_CA")
    return GrpcTransport(
        options.address,
        token=options.token or os.environ.get("WEAKLINK_TOKEN"),
        tls_ca=Path(authority) if authority else None,
        insecure=options.insecure
        or os.environ.get("WEAKLINK_INSECURE", "").lower() in ("1", "true"),
    )


def _dask_transport(options: ConnectOptions) -> Transport:
    try:
        from weaklink.remote.dask_transport import DaskTransport
    except ModuleNotFoundError:
        raise InputError(
            "--cluster needs Dask. Install weaklink with its [cluster] extra."
        ) from None
    return DaskTransport(options.cluster, options.device)
