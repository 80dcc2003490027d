PYTHON ?= python3
BIN := .venv/bin
# Every sweep starts interpreters, and an editable install is not compiled beforehand.
unexport PYTHONDONTWRITEBYTECODE
HEAVY_NOTEBOOKS := notebooks/pytorch.ipynb notebooks/tutorial.ipynb notebooks/cluster.ipynb
NOTEBOOKS := $(filter-out $(HEAVY_NOTEBOOKS),$(wildcard notebooks/*.ipynb))
COMPILER := $(if $(shell command -v cc),,.venv/has-compiler)
# A notebook's cells must stay on one worker, in order.
PYTEST := $(BIN)/pytest -q --dist loadfile --nbval --nbval-current-env
# The core, magic, fault and resume tests, which also run as on the other systems.
DASHBOARD := tests/notebook/test_dashboard.py::test_
PORTABLE := -m "not heavy" tests/systems/test_promises.py tests/cli \
	tests/client/test_sweep.py tests/client/test_resuming.py tests/client/test_scripts.py \
	tests/local/test_faults.py tests/local/test_reuse.py tests/notebook/test_magic.py \
	tests/worker/test_files.py::test_each_job_has_its_own_and_the_folder_gets_the_last \
	tests/worker/test_commands.py::test_a_swept_value_is_one_argument_inside_quotes_or_not \
	$(DASHBOARD)the_widget_and_the_plain_view_follow_the_sweep \
	$(DASHBOARD)a_card_can_be_switched_off_or_given_more_slots
# A process takes ten times as long to start under Wine, and these do the same on every system.
NOT_UNDER_WINE := -k "not (what_fresh_ones_give or chaos or commas_between or a_semicolon \
	or one_line_usage_error or a_suggested_call or assigns_first)"

.PHONY: demo lab test test-heavy test-windows test-macos test-all test-gpu lint page bench screenshot

demo: .venv/has-demo
	@$(BIN)/python notebooks/run.py notebooks/quickstart.ipynb

lab: .venv/has-lab
	$(BIN)/jupyter lab notebooks/quickstart.ipynb

test: .venv/has-test $(COMPILER)
	$(PYTEST) -n 3 -m "not (slow or heavy)" tests $(NOTEBOOKS)

test-heavy: .venv/has-test-all .venv/ipykernel6 .venv/triton .venv/amdsmi $(COMPILER)
	$(PYTEST) -n 3 -m "slow and not heavy" tests
	$(PYTEST) -n 2 -m heavy tests
	$(PYTEST) -n 0 $(HEAVY_NOTEBOOKS)

test-windows: .venv/has-test-all
	tests/systems/wine.sh -m pytest -q -n 2 $(PORTABLE) $(NOT_UNDER_WINE)

test-macos: .venv/has-test $(COMPILER)
	PYTHONPATH=$(CURDIR)/tests/systems/macos $(PYTEST) -n 3 $(PORTABLE)

test-all: test test-heavy test-windows test-macos

# In the environment that you train in, which has the CUDA builds: `pip install ".[test]"` first.
test-gpu:
	$(PYTHON) -m pytest -q -rs -m gpu --require-a-pass tests/gpus/test_real_*.py

lint: .venv/has-test .venv/has-lint node_modules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --platform linux
	$(BIN)/mypy --platform darwin
	$(BIN)/mypy --platform win32
	node_modules/.bin/biome ci --error-on-warnings
	node_modules/.bin/tsc
	node build.mjs --check

page: node_modules
	node build.mjs

bench: .venv/has-test-all
	$(BIN)/python benchmarks/peers.py
	$(BIN)/python benchmarks/interfaces.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/charts.py
	$(BIN)/python benchmarks/record.py
	$(BIN)/python benchmarks/pruning.py
	$(BIN)/python benchmarks/gpu.py

screenshot: .venv/has-test-all $(COMPILER)
	$(BIN)/python tests/helpers/screenshots.py

node_modules: package-lock.json
	npm ci --silent
	@touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@

.venv/ipykernel6: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-deps --target $@ "ipykernel<7" nest-asyncio

.venv/amdsmi: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-deps --target $@ amdsmi==7.0.2

# Apart from the other packages, because PyTorch behaves differently when it finds Triton.
.venv/triton: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-deps --target $@ triton
