PYTHON ?= python3
DATA ?= ../shared/data
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test lint test-oldest test-install test-peers model

demo: .venv/agents
	$(BIN)/python examples/demo.py

test: .venv/dev
	GUARDRAIL_DATA=$(abspath $(DATA)) $(BIN)/python -m pytest

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The LangChain layer on the oldest versions that pyproject.toml allows.
test-oldest:
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/python -m pip install --quiet --disable-pip-version-check --constraint .ci/oldest.txt -e '.[dev]'
	.venv-oldest/bin/python -m pytest tests/langchain

# The service and the MCP proxy against other people's programs, and on the newest MCP SDK. It needs npm.
test-peers: .venv-peers/installed
	.venv-peers/bin/python -m pytest tests/serving/peers tests/serving/test_mcp_command.py

# uv installs these many packages several times faster than pip.
.venv-peers/installed: pyproject.toml tests/serving/peers/requirements.txt tests/serving/peers/package.json
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --disable-pip-version-check uv
	.venv-peers/bin/uv pip install --quiet --python .venv-peers -e '.[server,mcp,postgres]' -r tests/serving/peers/requirements.txt
	cp tests/serving/peers/package.json .venv-peers
	npm install --prefix .venv-peers --silent --ignore-scripts --no-audit --no-fund --no-update-notifier
	touch $@

test-install:
	PYTHON=$(PYTHON) .ci/check-install

model: .venv/encoder build/wheels
	$(BIN)/python -m guardrail.training.build $(DATA)/train build/wheels trained

build/wheels: guardrail/training/build/packages.txt | $(BIN)/python
	rm -rf $@
	$(BIN)/python -m pip download --quiet --no-deps --only-binary :all: --requirement $< --dest $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Each of these files says that the extra of its name is installed.
.venv/agents .venv/dev .venv/encoder: pyproject.toml | $(BIN)/python
	$(INSTALL) -e '.[$(@F)]'
	touch $@
