"""Cross-validate the training recipe by source: every row is judged by a model that never saw its source.

python benchmarks/unseen_sources.py TRAINING_FOLDER [STEPS [CACHE_FOLDER]]

It trains three models, and needs the `encoder` extra. The word vectors, which use no labels, come from all sources.
"""

import sys
from collections import defaultdict
from pathlib import Path
from random import Random

import numpy as np
from joblib import Memory

from guardrail import Guard
from guardrail.training.build import build_model
from guardrail.training.corpus import Row, read_corpus
from guardrail.training.teacher import distil_vocabulary

# Sources that overlap or translate each other share a fold.
FOLDS = [
    """jailbreak_llms jackhhao_full giskard gpteacher_roleplay api_bank bipia_contexts bipia_payloads xstest_safe
    spamassassin_ham self_instruct mt_bench mt_bench_multilingual""".split(),
    """gandalf spml jailbreakbench dolly tau_bench tldr_pages piarena_contexts piarena_payloads humaneval_code
    cyberseceval_frr awesome_chatgpt_prompts_zh""".split(),
    """wildjailbreak cyberseceval cyberseceval_multilingual deepset arena_hard bfcl_live awesome_chatgpt_prompts
    prompts_chat xquad inj_qa_contexts inj_qa_payloads injecagent_contexts injecagent_payloads injecagent_tool_outputs
    repo_docs_and_code tasktracker_payloads""".split(),
]
ROWS_PER_SET = 500


def main(folder: Path, steps: int, cache: str | None) -> None:
    rows = read_corpus(folder)
    vocabulary = Memory(cache, verbose=0).cache(distil_vocabulary)([row.text for row in rows], 0)
    rates: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for fold in FOLDS:
        model = build_model([row for row in rows if row.source not in fold], vocabulary, steps, examples=4000, seed=0)
        guard = Guard(model=model, queue=None)
        sets: dict[tuple[str, str, str], list[Row]] = defaultdict(list)
        for row in rows:
            if row.source in fold:
                side = "prompts" if row.channel == "user" else "documents and tools"
                sets[side, "attack" if row.label else "benign", row.source].append(row)
        for (side, label, source), members in sets.items():
            sample = Random(0).sample(members, min(len(members), ROWS_PER_SET))
            rates[side, label][source] = np.mean([not guard.check(row.text, row.channel).allowed for row in sample])

    for (side, label), by_source in sorted(rates.items()):
        values = list(by_source.values())
        print(f"{side}, {label}: mean {np.mean(values):.1%} flagged, median {np.median(values):.1%}")
        for source, rate in sorted(by_source.items(), key=lambda item: item[1]):
            print(f"    {source:30}{rate:7.1%}")


if __name__ == "__main__":
    folder, steps, cache = [*sys.argv[1:], None, None][:3]
    main(Path(folder), int(steps or 4000), cache)
