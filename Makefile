PYTHON ?= python3
BIN := .venv/bin
# The release that the committed figures were made with.
TORCH := torch==2.13.0

.PHONY: demo test quick board results api cpu-torch

demo: .venv/analysis-installed
	$(BIN)/dnli-bench demo

test: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2

# `make quick` leaves out the tests that need a network, a checkpoint or real data, and those that simulate or draw.
NOT_QUICK := baselines language/test_local.py board/test_verify.py metrics/test_trainer_example.py \
	audit/test_audit.py audit/test_learners.py audit/test_page.py report train test_doc_commands.py
quick: .venv/dev-installed
	$(BIN)/pytest -n 2 -m "not slow" $(NOT_QUICK:%=--ignore tests/%)

# leaderboard/ and the README's headline table. Needs no torch.
board: .venv/analysis-installed
	$(BIN)/dnli-bench leaderboard
	$(BIN)/python scripts/headline.py

# Also the tables of docs/results.md. Without cached logits, it runs MC dropout again.
results: .venv/dev-installed board
	$(BIN)/python scripts/results.py

# docs/api.md, from the docstrings of the public names. Needs no torch.
api: .venv/analysis-installed
	$(BIN)/python scripts/api_page.py

# Before `make test` on Linux with no GPU, this spares gigabytes of CUDA libraries.
cpu-torch: | $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --torch-backend cpu $(TORCH)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/analysis-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[analysis]"
	touch $@

.venv/dev-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet $(TORCH)
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
