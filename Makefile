PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint lock

install: .venv/installed

.venv/installed: setup.py requirements-worker.txt constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dask,demo,dev,s3]'
	touch $@

demo: install
	$(BIN)/nextitem demo

test: install
	$(BIN)/pytest --numprocesses=2 --dist=loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Needs uv. Versions that suit the oldest supported Python also install on the newer ones.
lock:
	uv pip compile setup.py --all-extras --python-platform linux --python-version 3.11 --upgrade \
		--no-header --no-annotate --quiet --output-file constraints.txt
