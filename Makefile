PYTHON ?= python3
PORT ?= 8000
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest --dist worksteal $(if $(HALF),--half $(HALF))
ON_POSTGRES := $(BIN)/python -m tests.postgres --no-fsync

# Or each test worker, and each process that a test starts, would compile the project again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all test-slow test-postgres test-spring test-install test-upgrade docs lint chaos fuzz bench bench-scale bench-undo bench-console

demo: export BATCHADMIN_DEMO = 1
demo: $(VENV)/requirements.installed
	DATABASE_URL= $(BIN)/python manage.py migrate --verbosity 0
	DATABASE_URL= $(BIN)/python manage.py demo
	@echo "Console:  http://127.0.0.1:$(PORT)/  (Ctrl-C ends it)"
	@DATABASE_URL= $(BIN)/python manage.py demo_scheduler & trap "kill $$! 2>/dev/null" EXIT INT TERM; \
		DATABASE_URL= $(BIN)/python manage.py serve --bind 127.0.0.1:$(PORT)

# Many tests wait for other processes, so three workers keep two cores busy.
test: $(VENV)/requirements-dev.installed
	DATABASE_URL= $(PYTEST) -n 3 -m "not slow"
	$(ON_POSTGRES) --or-skip $(PYTEST) -n 2 -m "postgres_only and not slow"

test-all: test test-slow test-postgres

test-slow: $(VENV)/requirements-dev.installed
	DATABASE_URL= $(PYTEST) -n 2 -m slow

test-postgres: $(VENV)/requirements-dev.installed
	$(ON_POSTGRES) --or-skip $(PYTEST) -n 2 -m "database and (slow or not postgres_only)"

test-spring: $(VENV)/requirements-dev.installed
	$(ON_POSTGRES) $(BIN)/pytest -n 2 --dist loadfile tests/spring

test-install: $(VENV)/requirements-dev.installed
	DATABASE_URL= $(BIN)/pytest -n 2 tests/install

test-upgrade: $(VENV)/requirements-dev.installed
	DATABASE_URL= $(BIN)/pytest -n 2 --dist loadgroup tests/upgrade

chaos: $(VENV)/requirements-dev.installed
	$(BIN)/python -m tests.chaos $(CHAOS)

fuzz: $(VENV)/requirements-fuzz.installed
	$(BIN)/python -m tests.fuzz files $(FUZZ)
	$(BIN)/python -m tests.fuzz values $(FUZZ)
	$(BIN)/python -m tests.fuzz contexts $(FUZZ)

docs: $(VENV)/requirements-dev.installed
	DJANGO_SETTINGS_MODULE=tests.settings $(BIN)/python -m tests.docs.signatures

lint: $(VENV)/requirements-dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	DATABASE_URL= $(BIN)/python manage.py makemigrations --check --dry-run

bench: $(VENV)/requirements-dev.installed
	$(BIN)/python -m tests.postgres $(BIN)/python -m benchmarks.everyday $(BENCH)

bench-scale: $(VENV)/requirements.installed
	$(BIN)/python -m tests.postgres $(BIN)/python -m benchmarks.scale $(BENCH)

bench-undo: $(VENV)/requirements.installed
	$(BIN)/python -m tests.postgres $(BIN)/python -m benchmarks.taking_back $(BENCH)

# The attached pages are timed even if one of our own has missed.
bench-console: $(VENV)/requirements-dev.installed
	$(BIN)/python -m tests.postgres $(BIN)/python -m benchmarks.console_pages; ours=$$?; \
	$(BIN)/python -m tests.postgres $(BIN)/python -m benchmarks.spring_pages && exit $$ours

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/%.installed: %.txt requirements.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --requirement $<
	@touch $@
