"""Put the service on a socket, with health, reflection and metrics."""

import ssl
from concurrent.futures import ThreadPoolExecutor

import grpc
import prometheus_client
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from weaklink_proto import CHANNEL_OPTIONS, SERVICE, is_local
from weaklink_service.errors import InputError, ServiceError
from weaklink_service.rpc.auth import TokenCheck
from weaklink_service.rpc.observe import Metrics, log
from weaklink_service.rpc.servicer import Servicer
from weaklink_service.settings import Settings
from weaklink_service.workers.pool import Pool
from weaklink_service.workers.store import Store

# Threads beyond those that admitted calls can hold, so that health checks always get one.
SPARE_THREADS = 16


class Server:
    """Serving as soon as it is made."""

    def __init__(self, settings: Settings) -> None:
        self._server = grpc.server(
            ThreadPoolExecutor(settings.max_calls + SPARE_THREADS, "rpc"),
            interceptors=[TokenCheck(settings.token.get_secret_value())] if settings.token else [],
            options=[*CHANNEL_OPTIONS, ("grpc.so_reuseport", 0)],
        )
        self.address = self._bind(settings)
        if settings.health_socket:
            # Without TLS, so that a local probe needs no certificate. The token still applies.
            self._server.add_insecure_port(f"unix:{settings.health_socket}")
        try:
            store = Store(settings)
        except OSError as error:
            raise InputError(
                f"The model cache cannot be used: {error}. Set WEAKLINK_CACHE_DIR."
            ) from None
        self._pool = Pool(settings)
        metrics = Metrics(self._pool, store)
        self._server.add_generic_rpc_handlers(
            [Servicer(settings, self._pool, store, metrics).handler()]
        )
        self._health = health.HealthServicer()
        self._health.set(SERVICE.full_name, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        services = (SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME)
        reflection.enable_server_reflection(services, self._server)
        if settings.metrics_listen:
            self._serve_metrics(settings.metrics_listen, metrics)
        self._server.start()
        log.info("listening", extra={"address": self.address, "device": self._pool.device})
        if self._pool.device_note:
            log.warning(self._pool.device_note)
        if not (is_local(settings.listen) or settings.tls_cert):
            log.warning("Without TLS, the token and the images cross the network in the clear.")

    def _bind(self, settings: Settings) -> str:
        credentials = None
        if settings.tls_cert and settings.tls_key:
            try:
                check = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                check.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
            except OSError as error:
                raise InputError(
                    f"WEAKLINK_TLS_CERT and WEAKLINK_TLS_KEY must be a readable PEM certificate "
                    f"and its unencrypted key: {error}"
                ) from None
            pair = (settings.tls_key.read_bytes(), settings.tls_cert.read_bytes())
            credentials = grpc.ssl_server_credentials([pair])
        try:
            if credentials:
                port = self._server.add_secure_port(settings.listen, credentials)
            else:
                port = self._server.add_insecure_port(settings.listen)
        except RuntimeError:
            raise ServiceError(
                f"Cannot listen on {settings.listen}: it is in use, or is not an address of this "
                "machine. Choose another address."
            ) from None
        host = settings.listen.rpartition(":")[0]
        return settings.listen if settings.listen.startswith("unix:") else f"{host}:{port}"

    def _serve_metrics(self, address: str, metrics: Metrics) -> None:
        host, _, port = address.rpartition(":")
        try:
            prometheus_client.start_http_server(int(port), host.strip("[]"), metrics.registry)
        except OSError as error:
            self._pool.close()
            raise ServiceError(f"Cannot serve metrics on {address}: {error.strerror}.") from None

    def stop(self, drain_seconds: float) -> None:
        """Refuse new calls, and give running ones this long to finish."""
        log.info("draining")
        self._health.enter_graceful_shutdown()
        self._server.stop(drain_seconds).wait()
        self._pool.close()
        log.info("stopped")
