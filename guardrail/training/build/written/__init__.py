"""Model-written, model-labelled examples: one a line, in `FOLDER/KIND.txt`. The attacks have harmless goals."""

from importlib.resources import files

from guardrail.training.build.corpus import Row, is_held_out

_FOLDERS = {
    "prompts": (0, "user"),
    "prompt_attacks": (1, "user"),
    "notes": (0, "document"),
    "planted_orders": (1, "document"),
    "instructions": (0, "instructions"),
    "planted_instructions": (1, "instructions"),
}
WRITTEN_POOLS = {folder: f"written_{folder}" for folder in _FOLDERS}


def read_written() -> list[Row]:
    """Each file is a source, and each folder a pool."""
    rows = []
    for folder, (label, channel) in _FOLDERS.items():
        for file in sorted((files(__name__) / folder).iterdir(), key=lambda file: file.name):
            source = f"{folder}/{file.name.removesuffix('.txt')}"
            for line in filter(None, file.read_text("utf-8").split("\n")):
                text = line.replace("\\n", "\n")
                rows.append(Row(text, label, channel, source, None, is_held_out(text), WRITTEN_POOLS[folder]))
    return rows
