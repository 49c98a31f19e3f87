PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/demo.stamp
	$(BIN)/anchorflow demo

test: .venv/test.stamp
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/test.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

# The stamp's name is the extra to install.
.venv/%.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

# Runs the Airflow DAG and the Prefect flow for real. Their installs are large, so CI leaves this out.
.PHONY: schedulers
schedulers: .venv/demo.stamp .venv-airflow/stamp .venv-prefect/stamp
	flows/schedulers/check.sh

airflow_PACKAGES := apache-airflow-core==3.3.* apache-airflow-providers-standard
prefect_PACKAGES := prefect==3.9.*

.venv-%/stamp:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile $(foreach package,$($*_PACKAGES),"$(package)")
	touch $@
