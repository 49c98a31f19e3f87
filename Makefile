PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/demo.stamp
	$(BIN)/anchorflow demo

test: .venv/test.stamp
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/test.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Compares a fit with topica and tomotopy. `make bench CORPUS=tickets/ TOPICS=50` takes your own; ARGS=--help lists more.
bench: .venv/bench.stamp
	$(BIN)/python -m benchmarks.run $(if $(CORPUS),"$(CORPUS)") $(if $(TOPICS),--topics $(TOPICS)) $(ARGS)

# Tests --embed on a real model from the Hugging Face hub. PyTorch is large, so `make test` does without it.
.PHONY: embed
embed: .venv/test.stamp
	$(BIN)/python -m pip install --quiet --no-compile torch==2.13.0 sentence-transformers
	$(BIN)/pytest tests/jobs/test_embeddings.py -k named_model

$(BIN)/python:
	$(PYTHON) -m venv .venv

# The stamp's name is the extra to install.
.venv/%.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

# The core tests, with every dependency at its floor in pyproject.toml. The test tools then come at any version.
.PHONY: oldest
oldest: .venv-oldest/stamp
	.venv-oldest/bin/pytest -n 2 --dist loadfile -k "not (tensor or jennrich or nmf or take_part or without_locks)" \
		tests/faults/test_any_workers.py tests/corpus/formats tests/corpus/reading \
		tests/runtime/test_storage.py tests/runtime/test_tasks.py tests/jobs/test_on_object_store.py

.venv-oldest/stamp: pyproject.toml | .venv/test.stamp
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --resolution lowest-direct --editable ".[excel,s3]"
	$(BIN)/uv pip install --quiet --python $(@D) --editable ".[excel,s3]" \
		flask flask-cors hypothesis "moto[s3]" pytest pytest-xdist xlsxwriter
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

# Runs jobs on emulators of GCS and Azure, a Dask Gateway and a stand-in for SLURM, all on loopback. Needs npm.
.PHONY: clouds
clouds: .venv/clouds.stamp .venv/node_modules/.bin/azurite-blob
	PATH="$(CURDIR)/$(BIN):$(CURDIR)/.venv/node_modules/.bin:$$PATH" pytest tests/clouds

.venv/node_modules/.bin/azurite-blob:
	npm install --prefix .venv --no-audit --no-fund --ignore-scripts --loglevel=error azurite@3

# Reads every form of output with Spark and DuckDB. Spark needs Java 17 or later, and is too large for CI.
.PHONY: lakes
lakes: .venv/test.stamp .venv-spark/stamp
	$(BIN)/python -m benchmarks.checks.lakes readers .venv-spark/bin/python

spark_PACKAGES := pyspark duckdb==1.5.5 $(foreach name,avro delta iceberg,duckdb-extension-$(name)==1.5.5) duckdb-extensions
