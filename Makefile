PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test

demo: .venv/installed
	mkdir -p out
	$(BIN)/convlower compile models/unet3d_small.onnx --target npu -o out/unet3d_small.npu.onnx --html out/report.html

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 2

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e '.[dev]'
	touch $@ .venv/installed
