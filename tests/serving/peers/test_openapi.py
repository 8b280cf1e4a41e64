import subprocess
import sys
from pathlib import Path

from tests.serving.parts import TOKEN, running_service

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,ignored_auth"


def test_schemathesis_finds_no_server_error_and_no_undocumented_answer():
    with running_service(GUARDRAIL_TOKEN=TOKEN) as service:
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json"]
        command += ["--header", f"Authorization: Bearer {TOKEN}", "--checks", CHECKS, "--no-color"]
        command += ["--phases", "examples,coverage,fuzzing", "--max-examples", "50", "--seed", "0"]
        command += ["--request-timeout", "120", "--suppress-health-check", "too_slow"]  # the machine may be busy
        found = subprocess.run(command, capture_output=True, text=True)
        print(found.stdout)
        assert found.returncode == 0, found.stderr
        assert " ERROR " not in service.log
