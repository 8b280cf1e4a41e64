import os
import re
import signal

import httpx
import pytest

from tests.serving.parts import TENANT_TOKEN, TOKEN, running_service, wait_for
from tests.texts import QUESTION, UNCERTAIN


@pytest.mark.parametrize("location", ["postgresql"], indirect=True)
def test_workers_and_machines_share_a_queue_and_a_killed_worker_loses_nothing(location, queue, tmp_path):
    (tmp_path / "tokens").write_text(f"{TENANT_TOKEN} acme\n")
    (scratch := tmp_path / "scratch").mkdir()
    options = "--queue", location, "--tokens", "tokens"
    with running_service(*options, workers=2, GUARDRAIL_TOKEN=TOKEN, TMPDIR=str(scratch)) as service:

        def check(text):
            headers = {"Authorization": f"Bearer {TENANT_TOKEN}", "Connection": "close"}
            return service.http.post("/v1/check", json={"text": text}, headers=headers).json()

        def counted():
            text = service.http.get(
                "/metrics", headers={"Authorization": f"Bearer {TOKEN}", "Connection": "close"}
            ).text
            return sum(map(float, re.findall(r"^guardrail_verdicts_total\S+ (\S+)", text, re.MULTILINE)))

        answered = {check(f"{UNCERTAIN} {number}")["case_id"] for number in range(20)}
        for worker in service.wait_for_log(r"Started server process \[(\d+)\]", 2):
            os.kill(int(worker), signal.SIGKILL)
        assert {case.id for case in queue.pending(scope="acme")} == answered
        service.wait_for_log("Application startup complete", 4)
        assert [counted() for _ in range(4)] == [20] * 4

        queue.resolve(answered, "benign")  # as a reviewer on another machine would
        assert all(check(f"{UNCERTAIN} {number}")["allowed"] for number in range(20))
        service.process.terminate()
        assert service.process.wait() == 0
        with pytest.raises(httpx.ConnectError):
            check(QUESTION)
    wait_for(lambda: not list(scratch.glob("guardrail-metrics-*")))
