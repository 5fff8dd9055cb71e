PYTHON ?= python3
BIN := .venv/bin
# Options for the installation of torch alone, such as the index of its CPU build.
TORCH_OPTIONS ?=

.PHONY: demo test board results

demo: .venv/analysis-installed
	$(BIN)/dnli-bench demo

test: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2

# leaderboard/ and the README's headline table. Needs no torch.
board: .venv/analysis-installed
	$(BIN)/dnli-bench leaderboard
	$(BIN)/python scripts/headline.py

# Also the tables of docs/results.md. Without cached logits, it runs MC dropout again.
results: .venv/dev-installed board
	$(BIN)/python scripts/results.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/analysis-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[analysis]"
	touch $@

# torch comes first and pinned: it is the release that the committed figures were made with.
.venv/dev-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet $(TORCH_OPTIONS) torch==2.13.0
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
