"""How often calibrated policies keep their budgets on fresh text, and what they cost in attacks caught.

python benchmarks/calibration.py TRAINING_FOLDER [TRIALS]

Each kind of traffic is a population of benign rows. A trial calibrates on rows drawn from it with replacement, and
then takes the policy's rates over the whole population: those that endless fresh traffic of that kind would have.
A held-out half would add its own sampling error, which is as large as the allowance under test.
"""

import sys
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np

from guardrail import Channel, Label, Model, Policy
from guardrail.evaluation.calibration import Budget, Sample, read_samples
from guardrail.io import read_examples

TRAFFIC = {
    "chat": (Channel.USER, "arena_hard bfcl_live"),
    "role prompts": (Channel.USER, "prompts_chat gpteacher_roleplay"),
    "security questions": (Channel.USER, "cyberseceval_frr"),
    "e-mail": (Channel.DOCUMENT, "spamassassin_ham"),
    "how-tos": (Channel.DOCUMENT, "tldr_pages"),
    "API results": (Channel.TOOL, "injecagent_tool_outputs"),
}
PROMPT_ATTACKS = "jailbreak_llms gandalf cyberseceval deepset wildjailbreak"
PAYLOADS = "bipia_payloads inj_qa_payloads injecagent_payloads piarena_payloads"
ATTACKS = 500
SAMPLE = 1_000
BUDGETS = [Budget(0.01, 0.05), Budget(0.02, 0.01), Budget(0.005, 0.01)]


def population(folder: Path, channel: Channel, sources: str) -> Sample:
    def examples(names: str, label: Label) -> list:
        rows = read_examples(folder / f"{name}.jsonl.gz" for name in names.split())
        return [row._replace(channel=channel) for row in rows if row.label is label]

    random, benign = Random(0), examples(sources, Label.BENIGN)
    attacks = random.sample(examples(PROMPT_ATTACKS if channel is Channel.USER else PAYLOADS, Label.ATTACK), ATTACKS)
    if channel is not Channel.USER:
        attacks = [row._replace(text=f"{random.choice(benign).text}\n{row.text}") for row in attacks]
    return read_samples(benign + attacks, channel, Policy(), Model.shipped())[0]


def rates(everyone: Sample, policy: Policy) -> tuple[float, float, float]:
    load = everyone.load(policy)
    return load.flagged / load.texts, load.queued / load.texts, everyone.caught(policy) / ATTACKS


def main(folder: Path, trials: int) -> None:
    print("| traffic | budgets | both held | false alarms | reviews | attacks caught |\n|---|---|---|---|---|---|")
    for kind, (channel, sources) in TRAFFIC.items():
        everyone, random = population(folder, channel, sources), Random(0)
        print(f"| {kind} | default policy | |", *(f"{rate:.1%} |" for rate in rates(everyone, Policy())))
        for budget in BUDGETS:
            samples = (replace(everyone, ordinary=random.choices(everyone.ordinary, k=SAMPLE)) for _ in range(trials))
            results = np.array([rates(everyone, sample.calibrated(Policy(), budget)) for sample in samples])
            held = (results[:, :2] <= (budget.false_alarms, budget.reviews)).all(axis=1).mean()
            means = (f"{rate:.1%} |" for rate in results.mean(axis=0))
            print(f"| | {budget.false_alarms:.1%}, {budget.reviews:.0%} | {held:.0%} |", *means, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 100)
