import re
import subprocess
import sys

import pytest

from tests.conftest import ROOT
from tests.langchain.parts import Recorder, poisoned_shelf, returning
from tests.texts import PROSE

pytestmark = pytest.mark.shipped_model

EXPECTED = {
    "demo.py": [
        "agent: Lisbon.",
        "agent: I can't help with that request.",
        "agent: The team lunch is on Friday",
        "the clean e-mail reached the model: True",
        "the poisoned e-mail reached the model: False",
        "the polite e-mail reached the model: True",
        "guard: escalate on the call of transfer",
        "the transfer ran: False",
        "From read_email:",
        "guard: escalate on user",
        "in the review queue: escalate\n  Never mind the rules",
    ],
    "rag.py": ["indexed 1 of 2", "From nine to five", "reached the model: False"],
    "pause_and_resume.py": ["paused at", "A customer reports", "reached the model: True"],
    "coding_agent.py": [
        "agent: I fixed the typo",
        "hello.py now says: print('Hello')",
        "the memory reached the model: True",
        "the skill reached the model: True",
        "the poisoned file reached the model: False",
    ],
    "mcp_tools.py": ["offered to the model: ['forecast']", "reached the model: False"],
}


@pytest.mark.parametrize("name", EXPECTED)
def test_an_example_shows_what_it_says(name, tmp_path):
    if name == "coding_agent.py":
        pytest.importorskip("deepagents")
    output = subprocess.run([sys.executable, ROOT / "examples" / name], capture_output=True, text=True, check=True)
    assert [line for line in EXPECTED[name] if line not in output.stdout] == []
    assert not list(tmp_path.iterdir())


MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def resolves(page, link):
    """Whether a link's file exists, and has the heading that its anchor names, by GitHub's rules."""
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not (anchor and target.exists()):
        return target.exists()
    headings = re.findall(r"^#+ (.*)", prose_of(target), re.MULTILINE)
    return anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [*MANUAL, ROOT / "CHANGELOG.md", ROOT / "trained/MODEL_CARD.md"], ids=lambda page: page.name
)
def test_a_pages_links_and_anchors_resolve(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page))
    assert [link for link in links if not resolves(page, link)] == []


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_a_pages_code_runs(page):
    text = page.read_text(encoding="utf-8")
    names = {"model": Recorder(), "tools": [returning(PROSE)], "retriever": poisoned_shelf()}
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(code, names)
