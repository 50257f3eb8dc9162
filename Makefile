PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: repro install test coverage quick lint

repro: install
	.venv/bin/dvc repro

install: .venv/.installed

test: .venv/.installed-dev
	.venv/bin/pytest --numprocesses 2 --dist loadgroup

coverage: .venv/.installed-dev
	.venv/bin/pytest --numprocesses 2 --dist loadgroup --cov pipeline/heldout --cov-report term --cov-report html

quick: .venv/.installed-dev
	.venv/bin/pytest --numprocesses 2 --dist loadgroup -m quick

lint: .venv/.installed-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable ".[export]"
	touch $@

.venv/.installed-dev: .venv/.installed
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
