"""Listen on an address, and run the service in one or more worker processes."""

import logging
import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import uvicorn
from uvicorn.supervisors import Multiprocess

from guardrail.guard import Guard
from guardrail.review import QueueError, ReviewQueue
from guardrail.serving.http.access import TOKEN_VARIABLE, Access, Tokens, is_loopback
from guardrail.serving.http.lanes import default_lanes

if TYPE_CHECKING:
    from fastapi import FastAPI

logger = logging.getLogger("guardrail")

_METRICS_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_KEEP_ALIVE_SECONDS = 75  # above the 60 of common load balancers, which would otherwise reuse a closing connection
_SHUTDOWN_SECONDS = 60
_WORKER_SILENCE_SECONDS = 60  # a worker that is loading its model on a busy machine must not be taken for hung
_SWITCH_SECONDS = 0.0005  # a short request waits this long, many times over, while a thread works on a long text
_LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"]},
    "loggers": {"guardrail": {"level": "INFO"}, "uvicorn.error": {"level": "INFO"}},
}


@dataclass(frozen=True)
class Service:
    """The settings from which each worker builds its own guard and application."""

    max_body_bytes: int
    model: Path | None = None
    policy: Path | None = None
    queue: str | None = field(default=None, repr=False)
    tokens: Tokens = field(default_factory=dict, repr=False)

    def build(self) -> "FastAPI":
        # prometheus_client reads its folder from the environment when it is imported, so that must wait until now.
        from guardrail.serving.http.app import create_app
        from guardrail.serving.http.metrics import Metrics

        sys.setswitchinterval(_SWITCH_SECONDS)
        queue = ReviewQueue(self.queue)
        metrics = Metrics(queue)
        guard = Guard(model=self.model, policy=self.policy, queue=queue, on_verdict=metrics.count_verdict)
        return create_app(guard, metrics, Access(self.tokens), default_lanes(), self.max_body_bytes)


def serve(service: Service, host: str, port: int, workers: int) -> None:
    """Serve until SIGTERM or SIGINT. Then finish the open requests, flush the queue and return.

    Raises:
        ValueError: If a setting is not valid, or the address is not loopback and there are no tokens.
        OSError: If the address cannot be used, or the workers cannot start.
        QueueError: If the review queue cannot be opened.
    """
    with _listener(host, port, has_tokens=bool(service.tokens)) as listener, _shared_metrics(workers):
        queue_location = _try_settings(service)
        config = uvicorn.Config(
            service.build,
            factory=True,
            workers=workers,
            lifespan="on",
            ws="none",
            log_config=_LOGGING,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
            timeout_worker_healthcheck=_WORKER_SILENCE_SECONDS,
        )
        address, port = listener.getsockname()[:2]
        url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        logger.info("Serving on %s with the review queue at %s", url, queue_location)
        # After its shutdown, uvicorn raises the signal again. By default, that would skip the clean-up.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        if workers == 1:
            uvicorn.Server(config).run([listener])
            return
        supervisor = Multiprocess(config, sockets=[listener])
        supervisor.run()
        if any(worker.exitcode == uvicorn.config.STARTUP_FAILURE for worker in supervisor.processes):
            raise OSError("a worker failed to start")


def _try_settings(service: Service) -> str:
    """Raise here what each worker would otherwise raise on its own. Return the location of the queue."""
    with ReviewQueue(service.queue) as queue:
        Guard(model=service.model, policy=service.policy, queue=None)
        if (health := queue.health()).pending is None:
            raise QueueError(health.problem)
        return queue.location


def _listener(host: str, port: int, *, has_tokens: bool) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)[
            0
        ]
        if not (has_tokens or is_loopback(str(address[0]))):
            raise ValueError(f"{host!r} is not a loopback address, so it needs {TOKEN_VARIABLE} or --tokens")
        listener = socket.create_server(address, family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise OSError(f"cannot listen on {host} at port {port}: {cause}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # or each answer waits 40 ms for an ACK
    return listener


@contextmanager
def _shared_metrics(workers: int) -> Iterator[None]:
    """Give several workers a folder in which they add up their metrics."""
    if workers == 1 or _METRICS_VARIABLE in os.environ:
        yield
        return
    with TemporaryDirectory(prefix="guardrail-metrics-") as folder:
        os.environ[_METRICS_VARIABLE] = folder
        try:
            yield
        finally:
            del os.environ[_METRICS_VARIABLE]
