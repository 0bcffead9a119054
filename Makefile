PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: demo test lint docs system-packages

demo: .venv/.demo
	$(BIN)/roadfed run city

test: .venv/.dev system-packages
	$(BIN)/pytest --numprocesses 4 --dist loadfile -m "not alone"
	$(BIN)/pytest -m alone

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.demo
	$(BIN)/python -m roadfed.reference > docs/settings.md
	$(BIN)/roadfed schema > docs/scenario.schema.json

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	touch $@ .venv/.demo

# The tests need Mosquitto. Those that need Chromium, SUMO, gpsd or sshd skip without them.
system-packages:
	@PATH="$$PATH:/usr/sbin:/usr/local/sbin:/opt/homebrew/sbin"; \
	if command -v mosquitto >/dev/null; then :; \
	elif command -v apt-get >/dev/null; then $(SUDO) apt-get update -q && $(SUDO) apt-get install -qy mosquitto; \
	elif command -v dnf >/dev/null; then $(SUDO) dnf install -y mosquitto; \
	elif command -v brew >/dev/null; then brew install mosquitto; \
	else echo "Install Mosquitto, then run make test again." >&2; exit 1; fi
