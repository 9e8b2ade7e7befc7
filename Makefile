PYTHON ?= python3
BIN := .venv/bin
# Without bytecode, importing Pulumi's SDKs takes three times as long.
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -c constraints.txt
DECLARED := pyproject.toml requirements.txt constraints.txt

.PHONY: install plan rehearse test test-slow lint benchmark lock

install: .venv/.base

plan: .venv/.base
	@$(BIN)/sliceyard plan dev $(ARGS)

rehearse: .venv/.rehearse
	@$(BIN)/sliceyard rehearse dev $(ARGS)

test: .venv/.test
	$(BIN)/pytest $(ARGS)

test-slow: .venv/.test .venv/.reference
	$(BIN)/pytest -m slow $(ARGS)

lint: .venv/.rehearse .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	@mkdir -p .venv/typing && ln -sfn ../.. .venv/typing/sliceyard
	$(BIN)/pyright

benchmark: .venv/.rehearse
	$(BIN)/python benchmarks/plan.py
	$(BIN)/python benchmarks/rehearsal.py

lock: $(BIN)/uv
	echo google-cloud-container | $(BIN)/uv pip compile --quiet pyproject.toml - --extra rehearse \
		--group test --group lint --group reference --universal --python-version 3.11 \
		--no-annotate --no-header -o constraints.txt $(ARGS)

# `python -m venv` seeds pip, which Pulumi expects to find in an existing environment.
$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

.venv/.base: $(DECLARED) | $(BIN)/uv
	@echo "Installing sliceyard into .venv" >&2
	@$(INSTALL) -r requirements.txt && touch $@

.venv/.rehearse: $(DECLARED) | $(BIN)/uv
	@echo "Installing sliceyard and the ML libraries into .venv (2 GB, a few minutes)" >&2
	@$(INSTALL) -r requirements.txt -e '.[rehearse]' && touch .venv/.base $@

.venv/.test .venv/.lint .venv/.reference: .venv/.%: .venv/.rehearse
	@$(INSTALL) --group $* && touch $@
