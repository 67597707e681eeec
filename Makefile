PYTHON ?= python3
PORT ?= 8000
BIN := .venv/bin

.PHONY: demo test test-spring lint chaos bench bench-scale bench-console

demo: .venv/requirements.installed
	DATABASE_URL= $(BIN)/python manage.py migrate --verbosity 0
	DATABASE_URL= $(BIN)/python manage.py demo
	@echo "Console:  http://127.0.0.1:$(PORT)/  (Ctrl-C ends it)"
	@DATABASE_URL= $(BIN)/gunicorn batchadmin.site.wsgi --bind 127.0.0.1:$(PORT) --threads 8 --log-level warning

test: .venv/requirements-dev.installed
	DATABASE_URL= $(BIN)/pytest -n 2 --dist worksteal
	$(BIN)/python -m tests.postgres --or-skip $(BIN)/pytest -n 2 --dist worksteal -m django_db

test-spring: .venv/requirements-dev.installed
	$(BIN)/python -m tests.postgres $(BIN)/pytest -n 2 --dist loadfile tests/spring

chaos: .venv/requirements-dev.installed
	$(BIN)/python -m tests.chaos $(CHAOS)

lint: .venv/requirements-dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	DATABASE_URL= $(BIN)/python manage.py makemigrations --check --dry-run

bench: .venv/requirements-dev.installed
	$(BIN)/python -m tests.postgres $(BIN)/python -m benchmarks.load_receipts

bench-scale: .venv/requirements.installed
	$(BIN)/python -m tests.postgres $(BIN)/python -m benchmarks.scale

bench-console: .venv/requirements.installed
	$(BIN)/python -m tests.postgres $(BIN)/python -m benchmarks.console_pages

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/%.installed: %.txt requirements.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --requirement $<
	@touch $@
