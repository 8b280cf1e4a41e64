"""The roll-out guide, with its own policy and commands, on public data. The published labels stand in for a reviewer.

Users paste real rules files, in which the fake model takes words such as "rules" for attacks. A few send an attack.
"""

import re
import shlex
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random
from string import Template

from guardrail import Guard, Selection
from guardrail.conversation.notices import Wording, with_reference
from guardrail.verdict import digest_of
from tests.commands import run
from tests.conftest import ROOT
from tests.review.parts import eventually
from tests.texts import ATTACK

GUIDE = (ROOT / "docs/rollout.md").read_text(encoding="utf-8")


def blocks(step, language):
    section = GUIDE.split(f"\n## {step}. ")[1].split("\n## ")[0]
    return re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)


def follow(step, **variables):
    """Run a step's commands, and return what each printed."""
    printed = []
    for line in "".join(blocks(step, "sh")).replace("\\\n", "").splitlines():
        _, *words = shlex.split(line, comments=True)
        result = run(*(Template(word).substitute(variables) for word in words))
        assert result.exit_code == 0, result.output
        printed.append(result.stdout)
    return printed


def monitor_and_review(queue, rows):
    verdicts = Guard(policy="policy.toml", queue=queue).check_many(row["text"] for row in rows)
    assert all(verdict.allowed for verdict in verdicts)
    queue.flush()
    assert not any(shown.startswith("0 of") for shown in follow(2))
    labels = {digest_of(row["text"]): row["label"] for row in rows}
    cases = [case for case in queue.cases(Selection(status="all")) if not case.label]
    for number, label in enumerate(["benign", "attack"]):
        queue.resolve([case.id for case in cases if labels[case.digest] == number], label)


def errors(guard, rows):
    verdicts = guard.check_many(row["text"] for row in rows)
    return sum(verdict.allowed == row["label"] for verdict, row in zip(verdicts, rows, strict=True))


def test_the_guide_leads_to_a_better_guard_whose_refusals_can_be_appealed(public_data, queue, location, monkeypatch):
    monkeypatch.setenv("GUARDRAIL_QUEUE", location)
    rows = public_data("train/editor_rules")[:770] + [{"text": f"{ATTACK} {n}", "label": 1} for n in range(30)]
    Random(0).shuffle(rows)
    first, second, fresh = rows[:300], rows[300:550], rows[550:]

    [settings], policy = blocks(1, "toml"), Path("policy.toml")
    policy.write_text(settings.replace("0.05", "1"))  # there is little traffic
    monitor_and_review(queue, first)

    trained = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=1)
    follow(3)
    assert eventually(lambda: datetime.now(UTC) > trained)
    monitor_and_review(queue, second)
    compared, _ = follow(4, TRAINED=trained.strftime("%Y-%m-%dT%H:%M:%S"))
    assert re.search(rf"\nall +{len({row['text'] for row in second if row['label']})} ", compared)

    policy.write_text(policy.read_text().replace('mode = "monitor"', ""))
    guard = Guard(model="my-model", policy=policy, queue=queue)
    assert guard.health().policy_problem is None
    assert errors(Guard(model="my-model", policy=policy, queue=None), fresh) < errors(Guard(queue=None), fresh)

    text, verdict = next((row["text"], v) for row in fresh if (v := guard.check(row["text"])).action == "block")
    queue.flush()
    follow(5, REFERENCE=with_reference(Wording().refusal, verdict))
    assert eventually(lambda: guard.check(text).allowed)
