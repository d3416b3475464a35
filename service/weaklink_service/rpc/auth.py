"""Require a bearer token on every call but the health check."""

import hmac
from collections.abc import Callable
from typing import Any, NoReturn

import grpc

OPEN_PREFIX = "/grpc.health.v1.Health/"


def _refuse(_: object, context: grpc.ServicerContext) -> NoReturn:
    context.abort(
        grpc.StatusCode.UNAUTHENTICATED,
        "The token is missing or wrong. Set WEAKLINK_TOKEN to the server's.",
    )


class TokenCheck(grpc.ServerInterceptor):
    def __init__(self, token: str) -> None:
        self._expected = f"Bearer {token.strip()}".encode()

    def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Any],
        details: grpc.HandlerCallDetails,
    ) -> Any:
        given = str(dict(details.invocation_metadata or ()).get("authorization", ""))
        if details.method.startswith(OPEN_PREFIX) or hmac.compare_digest(
            given.encode(), self._expected
        ):
            return continuation(details)
        # As a stream, so that the refusal comes before any request is read.
        return grpc.stream_stream_rpc_method_handler(_refuse)
