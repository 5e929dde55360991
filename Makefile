# Needs only Python 3.11 or later, pip and make. Everything is installed inside this folder.
PYTHON ?= python3
EXAMPLE ?= shop
UV := .tools/bin/uv
BIN := .venv/bin

.PHONY: run test lint check floors bench coverage

run: .venv/.ready
	$(BIN)/poc run data/$(EXAMPLE)/study.toml --out results/$(EXAMPLE)

# Without bytecode, each process that a test starts would compile the package again.
test: .venv/.ready
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

lint: .venv/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	for system in linux darwin win32; do \
		$(BIN)/mypy --platform $$system --cache-dir .mypy_cache/$$system || exit 1; \
	done
	$(BIN)/lint-imports --no-cache

check: lint test

# The tests, with the oldest version of each dependency that pyproject.toml allows.
floors: $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) .tools/floors
	$(UV) pip compile --quiet --resolution lowest-direct --all-extras pyproject.toml >.tools/floors.txt
	$(UV) pip install --quiet --python .tools/floors --requirements .tools/floors.txt --group dev --editable .
	.tools/floors/bin/pytest $(ONLY)

# The peers have an environment of their own. Run this on an idle machine.
bench: $(UV)
	UV_PROJECT_ENVIRONMENT=benchmarks/.venv $(UV) sync --locked --all-extras --group bench
	benchmarks/.venv/bin/python -m benchmarks $(ONLY)

coverage: .venv/.ready
	for study in coverage safeguards allocation rollup_coverage precision covariates designs selection_study selection_gain plan_coverage modelled_plans noncompliance query_coverage; do \
		$(BIN)/python -m benchmarks.$$study || exit 1; \
	done

.venv/.ready: pyproject.toml uv.lock $(UV)
	$(UV) sync --locked --all-extras --python $(PYTHON)
	touch $@

$(UV):
	$(PYTHON) -m pip install --quiet --target .tools uv
