import atexit
import gzip
import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from guardrail import Guard, Model, ReviewQueue
from tests import fake_model
from tests.programs import PgBouncer, Postgres

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["LANGSMITH_TRACING"] = os.environ["LANGCHAIN_TRACING_V2"] = "false"
# The default queue lies under the home folder, as do the caches of the programs that tests start.
os.environ["HOME"] = os.environ["USERPROFILE"] = tempfile.mkdtemp()
atexit.register(shutil.rmtree, os.environ["HOME"], ignore_errors=True)
for _kind in ("STATE", "CACHE", "CONFIG", "DATA"):
    os.environ.pop(f"XDG_{_kind}_HOME", None)
os.environ.pop("GUARDRAIL_QUEUE", None)  # also for fixtures that are made before `_isolated`
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("GUARDRAIL_DATA", ROOT.parent / "shared" / "data"))


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """No test reads the developer's settings or leaves a file in the checkout. Each has its own default queue."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GUARDRAIL_MODE", raising=False)


def _stand_in(request):
    """`Model.shipped()` gives the model that the nearest marker names, by default the plain fake."""
    marked = {"shipped_model": fake_model.real, "noisy_model": fake_model.noisy}
    model = next((marked[mark.name] for mark in request.node.iter_markers() if mark.name in marked), fake_model.plain)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Model, "shipped", staticmethod(model))
        yield


# Code that runs on import comes before both, so it must name a model of `fake_model`.
_model_of_the_module = pytest.fixture(_stand_in, scope="module", autouse=True, name="_model_of_the_module")
_model_of_the_test = pytest.fixture(_stand_in, autouse=True, name="_model_of_the_test")


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    with PgBouncer(postgres) as pooler:
        yield pooler


@pytest.fixture
def location(request, tmp_path):
    """Where `queue` is. Mark a test with `tests.programs.on_both_stores` to run it on PostgreSQL too."""
    if server := {"postgresql": "postgres", "pgbouncer": "pgbouncer"}.get(getattr(request, "param", None)):
        return request.getfixturevalue(server).new_database()
    return str(tmp_path / "queue.db")


@pytest.fixture
def queue(location):
    with ReviewQueue(location) as queue:
        yield queue


@pytest.fixture
def verdicts():
    """Every verdict of the `guard` fixture."""
    return []


@pytest.fixture
def guard(queue, verdicts):
    return Guard(queue=queue, on_verdict=verdicts.append)


@pytest.fixture(scope="session")
def public_data():
    def read(name):
        path = DATA / f"{name}.jsonl.gz"
        if not path.exists():
            pytest.skip(f"needs the public data set {name}; set GUARDRAIL_DATA to the folder that holds it")
        with gzip.open(path, "rt", encoding="utf-8") as lines:
            return [json.loads(line) for line in lines]

    return read
