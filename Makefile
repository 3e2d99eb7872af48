PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-lowest

# What one chip refuses in the sample as exported (so `check` exits with 1), and then a compile for the example device.
demo: .venv/installed
	mkdir -p out
	$(BIN)/convlower check models/unet3d_small.onnx --target hexagon || test $$? -eq 1
	$(BIN)/convlower compile models/unet3d_small.onnx --target npu -o out/unet3d_small.npu.onnx --html out/report.html

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 2

test-lowest: .venv-lowest/installed
	.venv-lowest/bin/pytest -n 2

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e '.[dev]'
	touch $@ .venv/installed

# Each "name>=version" of pyproject.toml's dependencies becomes "name==version".
.venv-lowest/installed: pyproject.toml
	$(PYTHON) -m venv .venv-lowest
	sed -n 's/^    "\(.*\)>=\(.*\)",$$/\1==\2/p' pyproject.toml > .venv-lowest/constraints.txt
	.venv-lowest/bin/pip install --quiet --constraint .venv-lowest/constraints.txt -e '.[dev]'
	touch $@
