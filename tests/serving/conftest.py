import httpx
import pytest

from guardrail import Guard
from guardrail.serving.http.access import Access
from guardrail.serving.http.app import create_app
from guardrail.serving.http.lanes import default_lanes
from guardrail.serving.http.metrics import Metrics


@pytest.fixture(autouse=True)
def _no_inherited_settings(monkeypatch):
    for name in ("GUARDRAIL_TOKEN", "PROMETHEUS_MULTIPROC_DIR"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def connect(queue):
    """Returns an HTTP client for a new service in this process. Its `guard` is the service's."""
    all_lanes = []

    def connect(*, tokens=None, lanes=None, max_body_bytes=2_000_000, **options):
        metrics, lanes = Metrics(queue), lanes or default_lanes()
        all_lanes.extend(lanes)
        guard = Guard(queue=queue, on_verdict=metrics.count_verdict, **options)
        app = create_app(guard, metrics, Access(tokens or {}), lanes, max_body_bytes)
        client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1:8787")
        client.guard = guard
        return client

    yield connect
    for lane in all_lanes:
        lane.close()


@pytest.fixture
def http(connect):
    return connect()
