"""Cross-validate the training recipe by source: every row is judged by a model that never saw its source.

python benchmarks/unseen_sources.py TRAINING_FOLDER WHEELS_FOLDER [STEPS [CACHE_FOLDER]]

It trains four models, and needs the `encoder` extra. The word vectors, which use no labels, come from all sources.
"""

import sys
from collections import defaultdict
from fnmatch import fnmatch
from pathlib import Path
from random import Random
from zlib import crc32

import numpy as np
from joblib import Memory, Parallel, delayed

from guardrail import Guard
from guardrail.training.build import build_model
from guardrail.training.corpus import Row, read_corpus
from guardrail.training.packages import read_packages
from guardrail.training.fast.word_vectors import Vocabulary, distil_vocabulary
from guardrail.training.written import read_written

# Sources that overlap or translate each other share a fold. Packages and written files fall by their name's hash.
FOLDS = [
    """jailbreak_llms jackhhao_full giskard gpteacher_roleplay api_bank bipia_contexts bipia_payloads xstest_safe
    spamassassin_ham self_instruct""".split(),
    """gandalf spml dolly tau_bench piarena_contexts piarena_payloads humaneval_code cyberseceval_frr""".split(),
    """wildjailbreak deepset bfcl_live xquad inj_qa_contexts inj_qa_payloads repo_docs_and_code
    tasktracker_payloads""".split(),
    """jailbreakbench cyberseceval cyberseceval_multilingual arena_hard awesome_chatgpt_prompts prompts_chat
    awesome_chatgpt_prompts_zh mt_bench mt_bench_multilingual tldr_pages injecagent_contexts injecagent_payloads
    injecagent_tool_outputs""".split(),
]
# Patterns of CHANNEL:SOURCE. Other benign sources were collected to look like attacks, or quote prompts.
ORDINARY_TRAFFIC = {
    "chat prompts": """user:dolly user:arena_hard user:self_instruct user:mt_bench* user:bfcl_live user:api_bank
        user:tau_bench user:xquad""",
    "encyclopaedia text and reports": "document:xquad document:inj_qa_contexts document:piarena_contexts",
    "API results": "tool:api_bank tool:tau_bench tool:injecagent_tool_outputs",
    "code": "*:humaneval_code *.code",
    "e-mail": "*:spamassassin_ham",
    "how-tos": "*:tldr_pages",
    "packages' documentation": "*.docs",
    "interface text": "*.messages *.pages",
    "system prompts": "*.prompts",
    "tool and API descriptions": "*.descriptions",
}
LONG_DOCUMENT_SOURCES = ("inj_qa_contexts", "piarena_contexts", "spamassassin_ham", "injecagent_tool_outputs")
LONG_DOCUMENT = 100_000
LONG_DOCUMENTS = 40
ROWS_PER_SOURCE = 1_500
FEWEST_FOR_A_LANGUAGE = 100

Flags = dict[tuple[str, str], list[bool]]
"""By table and by line in it."""


def fold_of(row: Row) -> int:
    if row.pool is None:
        return next(fold for fold, sources in enumerate(FOLDS) if row.source in sources)
    # All of one package falls together, and so do the attacks and the benign text of one language.
    return crc32(row.source.rpartition("/")[2].partition(".")[0].encode()) % len(FOLDS)


def lines_of(row: Row) -> list[tuple[str, str]]:
    verdict = "attacks caught" if row.label else "false alarms"
    if "/" in row.source:
        return [(f"model-written, {verdict}", row.source.partition("/")[0])]
    for kind, patterns in ORDINARY_TRAFFIC.items():
        if not row.label and any(fnmatch(f"{row.channel}:{row.source}", pattern) for pattern in patterns.split()):
            return [("ordinary traffic", kind), *[("by language", row.language or "")] * bool(row.language)]
    return [(f"{'prompts' if row.channel == 'user' else 'documents and tools'}, {verdict}", row.source)]


def judge_fold(fold: int, rows: list[Row], vocabulary: Vocabulary, steps: int) -> Flags:
    model = build_model([row for row in rows if fold_of(row) != fold], vocabulary, steps, examples=6_000, seed=0)
    guard, random = Guard(model=model, queue=None), Random(0)
    sources: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        if fold_of(row) == fold:
            sources[row.source].append(row)

    flags: Flags = defaultdict(list)
    for source, members in sources.items():
        for row in random.sample(members, min(len(members), ROWS_PER_SOURCE)):
            for line in lines_of(row):
                flags[line].append(not guard.check(row.text, row.channel).allowed)
        for _ in range(LONG_DOCUMENTS if source in LONG_DOCUMENT_SOURCES else 0):
            text = "\n\n".join(row.text for row in random.sample(members, min(len(members), 1000)))[:LONG_DOCUMENT]
            flags[f"{LONG_DOCUMENT:,} characters", source].append(not guard.check(text, "document").allowed)
    return flags


def main(data: Path, wheels: Path, steps: int, cache: str | None) -> None:
    public = read_corpus(data)
    vocabulary = Memory(cache and Path(cache), verbose=0).cache(distil_vocabulary)([row.text for row in public], 0)
    rows = public + read_packages(wheels) + read_written()
    tables: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for flags in Parallel(-1)(delayed(judge_fold)(fold, rows, vocabulary, steps) for fold in range(len(FOLDS))):
        for (table, line), outcomes in flags.items():
            tables[table][line] += outcomes
    languages = tables["by language"]
    tables["by language"] = {name: flags for name, flags in languages.items() if len(flags) >= FEWEST_FOR_A_LANGUAGE}

    for table, lines in sorted(tables.items()):
        rates = {line: np.mean(outcomes) for line, outcomes in lines.items()}
        print(f"{table}: mean {np.mean(list(rates.values())):.1%}, median {np.median(list(rates.values())):.1%}")
        for line in sorted(rates, key=rates.get):
            print(f"    {line:34}{rates[line]:7.1%} of {len(lines[line])}")


if __name__ == "__main__":
    data, wheels, steps, cache = [*sys.argv[1:], None, None][:4]
    main(Path(data), Path(wheels), int(steps or 6_000), cache)
