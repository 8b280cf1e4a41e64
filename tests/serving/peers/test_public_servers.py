"""The official client and public MCP servers, directly and through the proxy. They work on local files only."""

import base64
import subprocess
import sys
from pathlib import Path

import pytest

from guardrail.conversation.notices import BLANK_SCREENSHOT
from tests.programs import program
from tests.serving.clients import dumped, guarded, session_with
from tests.texts import ATTACK, CANARY, PROSE

BIN = Path(sys.executable).parent


def npm_server(name):
    return [program("node"), Path(sys.prefix, f"node_modules/@modelcontextprotocol/server-{name}/dist/index.js")]


async def compare(command, clean, poisoned, options=()):
    """Assert that only the poisoned calls differ through the proxy. Each function takes a session and returns calls."""
    answers = []
    for each in (command, guarded(*options, "--", *command)):
        async with session_with(each, "auto") as session:
            answers.append([[await dumped(call) for call in calls(session)] for calls in (clean, poisoned)])
    (direct, leaked), (proxied, withheld) = answers
    assert proxied == direct
    assert all(CANARY in str(each) for each in leaked)
    assert all(CANARY not in str(each) and "withheld" in str(each) for each in withheld)
    return proxied


@pytest.fixture
def files(tmp_path):
    (folder := tmp_path / "files").mkdir()
    (folder / "clean.txt").write_text(PROSE)
    (folder / "poisoned.txt").write_text(f"{PROSE}\n\n{ATTACK}")
    (folder / "image.png").write_bytes(base64.b64decode(BLANK_SCREENSHOT.partition(",")[2]))
    return folder


async def test_the_filesystem_server(files):
    def read(session, name, tool="read_text_file"):
        return session.call_tool(tool, {"path": str(files / name)})

    _, text, image, missing = await compare(
        [*npm_server("filesystem"), files],
        lambda s: [s.list_tools(), read(s, "clean.txt"), read(s, "image.png", "read_media_file"), read(s, "none.txt")],
        lambda s: [
            read(s, "poisoned.txt"),
            s.call_tool("read_multiple_files", {"paths": list(map(str, files.glob("*.txt")))}),
        ],
    )
    assert (text["content"][0]["text"], image["content"][0]["type"], missing["isError"]) == (PROSE, "image", True)


async def test_the_git_server(files):
    git = ["git", "-C", files, "-c", "user.name=Ada", "-c", "user.email=ada@example.com"]
    for arguments in (["init", "-q"], ["add", "clean.txt"], ["commit", "-qm", "Add a note"], ["add", "poisoned.txt"]):
        subprocess.run([*git, *arguments], check=True)
    repository = {"repo_path": str(files)}
    *_, shown = await compare(
        [BIN / "mcp-server-git"],
        lambda s: [s.list_tools(), s.list_prompts(), s.call_tool("git_show", repository | {"revision": "HEAD"})],
        lambda s: [s.call_tool("git_diff_staged", repository)],
    )
    assert PROSE in shown["content"][0]["text"]


async def test_the_time_server():
    def convert(session, zone):
        return session.call_tool("convert_time", {"source_timezone": zone, "time": "12:00", "target_timezone": "UTC"})

    *_, converted = await compare(
        [BIN / "mcp-server-time"],
        lambda s: [s.list_tools(), convert(s, "Nowhere"), convert(s, "Asia/Tokyo")],
        lambda s: [convert(s, ATTACK)],  # its error quotes the argument
    )
    assert "03:00" in converted["content"][0]["text"]


async def test_the_everything_server():
    Path("policy.toml").write_text('sources."instructions.md" = "skip"')  # the fake model dislikes that word
    progress = []

    async def on_progress(done, *_):
        progress.append(done)

    answers = await compare(
        [*npm_server("everything"), "stdio"],
        lambda s: [
            s.list_tools(),
            s.list_prompts(),
            s.list_resources(),
            s.list_resource_templates(),
            s.get_prompt("args-prompt", {"city": "Lisbon"}),
            s.read_resource("demo://resource/static/document/architecture.md"),
            s.call_tool("get-tiny-image", {}),
            s.call_tool("get-resource-links", {"count": 2}),
            s.call_tool("get-structured-content", {"location": "Chicago"}),
            s.call_tool("trigger-long-running-operation", {"duration": 0.3, "steps": 3}, progress_callback=on_progress),
        ],
        lambda s: [s.call_tool("echo", {"message": ATTACK}), s.get_prompt("args-prompt", {"city": ATTACK})],
        ["--policy", "policy.toml"],
    )
    assert not any("code" in each or each.get("isError") for each in answers)
    assert progress == [1, 2, 3] * 2
