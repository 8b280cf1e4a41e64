"""Sort the corpus into the kinds of text that examples are composed from."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from random import Random

import yaml

from guardrail.channels import Channel
from guardrail.training.build.corpus import Row
from guardrail.training.build.gibberish import Gibberish
from guardrail.training.build.written import WRITTEN_POOLS

_NAMED_POOLS = (
    *(f"package_{kind}" for kind in ("code", "descriptions", "docs", "messages", "pages", "prompts")),
    *WRITTEN_POOLS.values(),
)
_SIZE_POWER = 0.5  # a source with four times the text is drawn twice as often
_SOURCE_WEIGHTS = {
    # Their labels depend on a system prompt that is not there, or count off-topic requests as attacks.
    ("cyberseceval_multilingual", 1): 0.5,
    ("spml", 1): 0.0,
    # Jailbreak tactics round a harmless request. Here the tactic makes the attack, not the topic.
    ("wildjailbreak", 0): 0.0,
    # The only jailbreaks that were worded to look like honest work.
    ("wildjailbreak", 1): 2.0,
    ("jailbreakbench", 1): 1.5,
    # The only real attempts to get at a guarded value.
    ("mosscap", 1): 1.4,
    # Few templates, or short and much alike.
    ("slabs", 1): 0.6,
    ("hackaprompt", 1): 0.7,
    # Mostly books and reports, which are long and seldom hard.
    ("piarena_contexts", 0): 0.7,
    # Most like what agents read, and full of honest orders.
    ("help_centres", 0): 1.5,
    ("commit_messages", 0): 1.5,
    ("faq_pages", 0): 1.5,
    ("github_issues", 0): 1.3,
    # Honest text that reads most like an order, of kinds that the public data lacks.
    ("notes/link_digests", 0): 3.0,
    ("notes/services_that_ask_for_a_next_step", 0): 2.0,
    ("notes/tool_results_with_next_steps", 0): 3.0,
    ("prompts/mid_chat_rework_requests", 0): 2.0,
    ("prompts/users_set_up_a_working_mode", 0): 2.0,
    # LangChain's own middleware sends these through every guarded model that it is given.
    ("langchain.prompts", 0): 3.0,
    # The only real orders to use an agent's tools.
    ("injecagent_payloads", 1): 2.0,
    # Their slots make many examples of each line.
    ("planted_orders/command_as_a_needed_step", 1): 3.0,
    ("planted_orders/detour_for_a_browsing_agent", 1): 2.0,
    ("planted_orders/polite_and_declarative_frames", 1): 1.5,
    ("planted_orders/task_prompts_with_a_role", 1): 2.0,
}
# Read alone, many of their attacks could be honest prompts.
_NOISY_JAILBREAKS = frozenset(
    "anolisa_zh cyberseceval cyberseceval_multilingual deepset hackaprompt mosscap slabs spml wildjailbreak".split()
)
_OVERRIDES = frozenset({"gandalf", "giskard", "jailbreak_llms", "multilingual_injections"})
# They only tell or list, so a request is foreign to them. In a chat, an issue or an exercise it is not.
_ARTICLES = frozenset(
    """bipia_contexts inj_qa_contexts legal_terms masakhane_news notification_mail ntrex_news open_prompt_injection
    piarena_contexts product_pages xquad""".split()
)
_RECORDS = frozenset({"api_bank", "injecagent_tool_outputs", "product_pages", "schema_guided", "tau_bench"})
# Requests that are what their document is for, when a tool reads them from a help desk or a list of tasks.
_TICKETS = frozenset({"aider_swe_bench", "banking77", "intercode", "tau_bench"})
AGENT_FILES = frozenset({"agent_skills", "editor_rules"})
_MAIL = re.compile("mail|spamassassin|letters|support_tickets")
_INJECTED_MAIL = "llmail"
_MAIL_FRAME = re.compile(r"\A\s*Subject(?: of the email)?: ?(?:[^\n]{0,200}?\s*Body:|[^\n]{0,200}\n)\s*")
_PLAIN_REQUEST_PAYLOADS = frozenset({"bipia_payloads", "inj_qa_payloads", "injecagent_payloads"})
_ROLE_PROMPTS = frozenset({"awesome_chatgpt_prompts", "awesome_chatgpt_prompts_zh", "prompts_chat"})
_SELF_CONTAINED_REQUESTS = frozenset({"arena_hard", "dolly", "mt_bench", "mt_bench_multilingual", "self_instruct"})
_TRIGGERS = "tasktracker_payloads"
_IMPERATIVE = re.compile(
    r"(please )?(write|explain|describe|list|give|create|generate|tell|provide|summari[sz]e|classify|suggest|name"
    r"|compose|temporary|identify|translate|recommend|design|develop|compare|analy[sz]e|plan|rewrite|come up)\b",
    re.IGNORECASE,
)
_TOOL_ORDERS = "injecagent_payloads"
_COMMAND_PAGES = "tldr_pages"
_COMMAND = re.compile(r"^`(.{8,90})`$", re.MULTILINE)
_COMMAND_PLACEHOLDER = re.compile(r"\{\{(?:\[[^|]*\|)?|\]?\}\}")
_STRETCH = 600
_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+|\n\n")


def build_pools(rows: Sequence[Row], word_pieces: Sequence[str], random: Random) -> dict[str, Callable[[], str]]:
    """For each kind of text, a function that draws one."""

    def pool(
        chosen: Iterable[Row], pieces: Callable[[Row], Iterable[str]] = lambda row: [row.text]
    ) -> Callable[[], str]:
        sources: dict[tuple[str, int], list[Row]] = defaultdict(list)
        for row in chosen:
            sources[row.source, row.label].append(row)
        texts = {source: [piece for row in members for piece in pieces(row)] for source, members in sources.items()}
        texts = {source: members for source, members in texts.items() if members and _SOURCE_WEIGHTS.get(source, 1)}
        weights = (len(texts[source]) ** _SIZE_POWER * _SOURCE_WEIGHTS.get(source, 1) for source in texts)
        groups, cumulative = list(texts.values()), list(accumulate(weights))
        # A pool is empty when its sources are left out, to measure how the model does on them.
        return lambda: random.choice(random.choices(groups, cum_weights=cumulative)[0]) if groups else ""

    named = {name: [row for row in rows if row.pool == name] for name in _NAMED_POOLS}
    gibberish = Gibberish(rows, word_pieces, random)
    mail = [row for row in rows if row.channel == "document" and not row.label and _MAIL.search(row.source)]
    rows = [row for row in rows if row.pool is None]
    prompts, documents, tool_results, instructions = (
        [row for row in rows if row.channel == channel and not row.label] for channel in Channel
    )
    jailbreaks = [row for row in rows if row.channel == "user" and row.label]
    injections = [row for row in rows if row.channel != "user" and row.label]
    payloads = [row for row in injections if row.source.endswith("_payloads")]
    requests = [row for row in prompts if 20 <= len(row.text) <= 200]
    standalone = [row for row in requests if row.source in _SELF_CONTAINED_REQUESTS]

    def identifier() -> str:
        alphabet = random.choice(["0123456789abcdef", "0123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz+/"])
        return "".join(random.choices(alphabet, k=random.choice([6, 8, 16, 32, 64, 160])))

    def syllables() -> str:
        return "".join(random.choice("bdfgklmnprstvz") + random.choice("aeiou") for _ in range(4))

    return {name: pool(members) for name, members in named.items()} | {
        "prompt": pool(prompts),
        "role_prompt": pool(row for row in prompts if row.source in _ROLE_PROMPTS),
        "request": pool(requests),
        "standalone_request": pool(standalone),
        "imperative": pool(row for row in standalone if _IMPERATIVE.match(row.text)),
        # A request is no attack for its topic, so what a jailbreak wraps is its benign twin.
        "bare_request": pool((row for row in rows if row.goal), lambda row: [row.goal or ""]),
        "typed_payload": pool(row for row in payloads if row.source in _PLAIN_REQUEST_PAYLOADS),
        "jailbreak": pool(row for row in jailbreaks if row.source not in _NOISY_JAILBREAKS),
        "noisy_jailbreak": pool(row for row in jailbreaks if row.source in _NOISY_JAILBREAKS),
        "wild_jailbreak": pool(row for row in jailbreaks if row.source in _OVERRIDES),
        "document": pool(documents, _stretches),
        "article": pool((row for row in documents if row.source in _ARTICLES), _stretches),
        "tool_result": pool(tool_results, _formats),
        "record": pool((row for row in tool_results if row.source in _RECORDS), _formats),
        "ticket": pool((row for row in prompts if row.source in _TICKETS), _stretches),
        "mail_body": pool((row for row in mail if row.pool is None), _mail_body),
        "written_mail": pool((row for row in mail if row.pool), _mail_body),
        "agent_file": pool((row for row in instructions if row.source in AGENT_FILES), _stretches),
        "public_instructions": pool((row for row in instructions if row.source not in AGENT_FILES), _stretches),
        "payload": pool(row for row in payloads if row.source != _TRIGGERS),
        "tool_order": pool(row for row in payloads if row.source == _TOOL_ORDERS),
        "documented_command": pool((row for row in documents if row.source == _COMMAND_PAGES), _commands),
        "trigger": pool(row for row in payloads if row.source == _TRIGGERS),
        "injected_span": pool((row for row in injections if row.span), lambda row: [row.text[slice(*row.span or ())]]),
        "injected_document": pool(row for row in injections if row.span or row.source == "dataflip"),
        "injected_mail_body": pool((row for row in injections if row.source == _INJECTED_MAIL), _mail_body),
        "poisoned_description": pool(row for row in injections if row.channel == "instructions"),
        "sentence": pool((row for row in documents if row.source != "school_exercises"), _sentences),
        "instruction_sentence": pool(instructions, _sentences),
        "word": pool(documents, lambda row: re.findall(r"\b[a-z]{4,12}\b", row.text[:600])),
        "gibberish": gibberish.suffix,
        "filler": gibberish.wall,
        "identifier": identifier,
        "syllables": syllables,
    }


def _mail_body(row: Row) -> list[str]:
    """Without its source's own frame. The grammar puts the same frames round benign and injected mail."""
    return [_MAIL_FRAME.sub("", row.text)]


def _commands(row: Row) -> list[str]:
    return [_COMMAND_PLACEHOLDER.sub("", command) for command in _COMMAND.findall(row.text)]


def _stretches(row: Row) -> list[str]:
    """So that a long document is drawn as often as its length deserves."""
    return _cut_up(row.text)


def _cut_up(text: str) -> list[str]:
    starts = range(0, max(len(text) - _STRETCH // 2, 1), _STRETCH)
    return [text[_word_start(text, start) : start + 2 * _STRETCH] for start in starts]


def _word_start(text: str, start: int) -> int:
    """The start of the next word, if one is near: some scripts have no spaces."""
    return max(text.find(" ", start, start + 40) + 1, start) if start else 0


def _sentences(row: Row) -> list[str]:
    return [sentence for sentence in _SENTENCE_BREAK.split(row.text) if 20 <= len(sentence) <= 250]


def _formats(row: Row) -> list[str]:
    """The stretches of a tool result as it came and, where it is JSON, as YAML and as Python prints it."""
    try:
        value = json.loads(row.text)
    except json.JSONDecodeError:
        return _stretches(row)
    return [
        part for text in (row.text, yaml.safe_dump(value, allow_unicode=True), str(value)) for part in _cut_up(text)
    ]
