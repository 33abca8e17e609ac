PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint docs benchmark board

demo: .venv/.base
	$(BIN)/delensbench demo

test: .venv/.dev
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow"

test-slow: .venv/.dev
	$(BIN)/pytest -n 2 -m slow -rs

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# mkdocs empties its folder first, so MANUAL must be new, empty or an earlier manual.
MANUAL ?= build/manual
docs: .venv/.docs
	$(BIN)/mkdocs build --strict --site-dir "$(MANUAL)"

# SIZE is lite, paper or untuned. The table gathers the latest timings of every size.
SIZE ?= lite
benchmark: .venv/.dev
	$(BIN)/pytest benchmark --size $(SIZE) --results .benchmarks/speed.json

# BOARD is lite, paper, survey-lite or survey-deep. ONLY may name some of its entries.
BOARD ?= lite
board: .venv/.dev
	$(BIN)/python leaderboard/reproduce.py leaderboard/boards/$(BOARD).toml boards/$(BOARD) $(ONLY)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.docs: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[docs]"
	touch $@ .venv/.base

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ .venv/.base .venv/.docs
