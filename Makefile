PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraints constraints.txt

.PHONY: demo test test-model test-lowest test-newest lint bench constraints

demo: .venv/.demo
	@$(BIN)/toolbound demo $(ARGS)

# No key, no model download. Tests that need a server or a browser say so when they skip.
# Many wait for other processes, so even two cores keep four workers busy.
test: .venv/.dev
	$(BIN)/pytest -n 4 --dist worksteal $(ARGS)

test-model: .venv/.dev
	$(BIN)/pytest -m model --timeout 900 $(ARGS)

# A slice of the tests, or those in ARGS, on the dependencies' floors or on the newest Python.
test-lowest test-newest: $(BIN)/uv
	.ci/versions $(@:test-%=%) $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python .ci/private-imports

bench: .venv/.dev
	$(INSTALL) --group bench
	$(BIN)/python -m benchmarks.speed $(ARGS)

constraints: $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --extra all --group dev --group bench --universal \
		--python-version 3.11 --no-header --no-annotate --quiet --output-file constraints.txt

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "toolbound needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/.demo: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[local]'
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[all]' --group dev
	@touch $@
