PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test results

demo: .venv/analysis-installed
	$(BIN)/dnli-bench demo

test: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2

# The generated tables of docs/results.md and README.md. Without cached logits, it runs MC dropout again.
results: .venv/dev-installed
	$(BIN)/dnli-bench leaderboard
	$(BIN)/python scripts/results.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/analysis-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[analysis]"
	touch $@

# torch comes first and pinned: it is the release that the committed figures were made with.
.venv/dev-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
