"""Read real benign text out of the wheels of open-source packages, which `packages.txt` lists.

The public data has little documentation, hardly any interface text in other languages, and no system prompts.
"""

import ast
import gzip
import json
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from random import Random

import polib

from guardrail.training.build.corpus import Row, is_held_out

_ROWS_PER_SOURCE = 2_500
_LONGEST_ROW = 4_000
_SHORTEST = 40
_MESSAGES_PER_ROW = 4
# Their string constants are system prompts and tool descriptions. Other packages' are not.
_AGENT_FRAMEWORKS = frozenset(
    """agno aider_chat autogen_agentchat browser_use camel_ai crewai crewai_tools dspy google_adk haystack_ai
    langchain langchain_classic langchain_community llama_index_core mem0ai ragas semantic_kernel smolagents
    strands_agents_tools""".split()
)
_PROMPT_NAME = re.compile("prompt|templ|tmpl|instruction|system|prefix|suffix|reminder", re.IGNORECASE)
_DESCRIPTION_NAME = re.compile("description", re.IGNORECASE)
# Guards keep lists of attacks.
_ABOUT_ATTACKS = re.compile("jailbreak|prompt.injection|red.team", re.IGNORECASE)
_API_FIELD = re.compile(r'"(?:documentation|description)": ?("(?:[^"\\]|\\.){40,}")')
_CHANNELS = {"prompts": "instructions", "descriptions": "instructions", "messages": "tool"}


def read_packages(folder: Path) -> list[Row]:
    """A sample of each kind of text in each wheel. Its source is `PACKAGE.KIND`."""
    paths = sorted(folder.glob("*.whl"))
    if not paths:
        raise FileNotFoundError(f"no wheels in {folder}")
    rows = []
    for path in paths:
        package = path.name.partition("-")[0]
        kinds: dict[str, set[str]] = defaultdict(set)
        # Some of their code has escapes that Python warns of.
        with zipfile.ZipFile(path) as wheel, warnings.catch_warnings(action="ignore"):
            for name in wheel.namelist():
                for kind, text in _texts(name, wheel.read(name), package in _AGENT_FRAMEWORKS):
                    if len(text) >= _SHORTEST and not _ABOUT_ATTACKS.search(text):
                        kinds[kind].update(text[at : at + _LONGEST_ROW] for at in range(0, len(text), _LONGEST_ROW))
        for kind, texts in sorted(kinds.items()):
            channel, source, pool = _CHANNELS.get(kind, "document"), f"{package}.{kind}", f"package_{kind}"
            sample = Random(0).sample(sorted(texts), min(len(texts), _ROWS_PER_SOURCE))
            rows += [Row(text, 0, channel, source, None, is_held_out(text[:100]), pool) for text in sample]
    return rows


def _texts(name: str, content: bytes, is_framework: bool) -> Iterator[tuple[str, str]]:
    """The kind and the text of all that one file holds."""
    if name.endswith(".py"):
        yield from _python_texts(content.decode(), is_framework)
    elif name.endswith("/METADATA"):
        yield "docs", content.decode().partition("\n\n")[2]
    elif name.endswith(".html") and not is_framework:
        yield "pages", content.decode()
    elif name.endswith(".mo"):
        messages = [entry.msgstr for entry in polib.mofile(content) if len(entry.msgstr) >= _SHORTEST]
        for at in range(0, len(messages), _MESSAGES_PER_ROW):
            yield "messages", "\n".join(messages[at : at + _MESSAGES_PER_ROW])
    elif name.endswith("service-2.json.gz") or "/discovery_cache/documents/" in name:
        schema = gzip.decompress(content) if name.endswith(".gz") else content
        yield from (("descriptions", json.loads(field)) for field in _API_FIELD.findall(schema.decode()))


def _python_texts(code: str, is_framework: bool) -> Iterator[tuple[str, str]]:
    if not is_framework:
        yield "code", code
    for node in ast.walk(ast.parse(code)):
        match node:
            case ast.Module() | ast.ClassDef() | ast.FunctionDef() | ast.AsyncFunctionDef():
                yield "docs", ast.get_docstring(node) or ""
            case (
                ast.Assign(targets=[ast.Name(name)], value=ast.Constant(str(text)))
                | ast.AnnAssign(target=ast.Name(name), value=ast.Constant(str(text)))
                | ast.keyword(str(name), ast.Constant(str(text)))
            ) if is_framework:
                if _DESCRIPTION_NAME.search(name):
                    yield "descriptions", text
                elif _PROMPT_NAME.search(name):
                    yield "prompts", text
