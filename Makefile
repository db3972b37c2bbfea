# Every target sets up .venv for this machine. With PYTHON=python3 it instead uses that
# interpreter as it is, and installs nothing.

BUILD ?= _build
PORT ?= 8000
JOBS ?= auto
# Where a downloaded notebook's links lead.
export KERNELBOOK_SITE_URL ?= http://127.0.0.1:$(PORT)

ifdef PYTHON
export PYTHONPATH := $(CURDIR)/src$(if $(PYTHONPATH),:$(PYTHONPATH))
# An interpreter that is used as it is may lack the linters.
optional = $(if $(shell $(PYTHON) -c "import $(1)" 2>/dev/null && echo yes),$(2),@echo "$(PYTHON) has no $(1): skipped")
else
PYTHON := .venv/bin/python
BACKEND ?= $(if $(shell nvidia-smi -L 2>/dev/null | grep '^GPU'),cu12,cpu)
DOCS_READY := .venv/docs-$(BACKEND)
DEV_READY := .venv/dev-$(BACKEND)
optional = $(2)
endif

.PHONY: help html serve notebooks test lint record bench scoreboard answer sanitize clean
.DELETE_ON_ERROR:

help: ## Show this list
	@sed -n 's/^\([a-z]*\):.*## /\1\t/p' Makefile | expand -t 12

html: $(DOCS_READY) ## Run what can run and build _build/html (ONLY="gemm/sgemm" for one page)
	@mkdir -p "$(BUILD)/source"
	$(if $(ONLY),KERNELBOOK_ONLY="$(ONLY)") $(PYTHON) -m sphinx -b html -W -q -j $(JOBS) -c conf \
		-d "$(BUILD)/doctrees" "$(BUILD)/source" "$(BUILD)/html"
	@echo "Open $(abspath $(BUILD))/html/index.html"

serve: html ## Build the site and serve it on this machine (PORT=8000)
	$(PYTHON) -m http.server --bind 127.0.0.1 --directory "$(BUILD)/html" $(PORT)

NOTEBOOKS ?= course/05_* course/13_* course/18_* lessons/memory/05_* lessons/programs/01_*

notebooks: html ## Run some of the site's notebooks (NOTEBOOKS="course/*" for others)
	rm -rf "$(BUILD)/notebooks" && mkdir "$(BUILD)/notebooks"
	cp $(NOTEBOOKS:%="$(BUILD)"/html/%.ipynb) "$(BUILD)/notebooks"
	$(PYTHON) -c "from nbclient.cli import main; main()" "$(BUILD)"/notebooks/*.ipynb

test: lint ## Run the linters, the tests and the doctests
	OPENBLAS_NUM_THREADS=1 $(PYTHON) -m pytest -n $(JOBS) --maxprocesses 4 --dist worksteal

lint: $(DEV_READY) ## Run ruff, import-linter and mypy alone
	$(call optional,ruff,$(PYTHON) -m ruff check && $(PYTHON) -m ruff format --check)
	$(call optional,importlinter,$(PYTHON) -c "from importlinter.cli import lint_imports_command as lint; lint(['--no-cache', '--no-logo'])")
	$(call optional,mypy,$(PYTHON) -m mypy)

record: $(DOCS_READY) ## Refresh the stale records on a GPU (ONLY="gemm")
	$(PYTHON) -m kernelbook record $(ONLY)

bench: $(DOCS_READY) ## Measure the scoreboard on a GPU (ONLY="sgemm_4096")
	$(PYTHON) -m kernelbook bench $(ONLY)

scoreboard: $(DOCS_READY) ## Replace the book's scoreboard and the README's figures, on an H100
	$(PYTHON) -m kernelbook bench --output docs/records/scoreboard.csv $(ONLY)
	$(if $(ONLY),,$(PYTHON) -m kernelbook bench --models --output docs/records/models.csv)
	$(if $(ONLY),,$(PYTHON) -m kernelbook bench --calls --output docs/records/calls.csv)
	$(PYTHON) conf/headlines.py

answer: $(DOCS_READY) ## Replace the real model's answer on the page of transformers/llama
	$(PYTHON) conf/answer.py

# One sanitizer for each family or file of tests: a single one over pytest-xdist's workers hangs.
KERNELS = $(notdir $(wildcard src/kernelbook/kernels/[a-z]*)) \
	$(patsubst tests/kernels/test_%.py,%,$(wildcard tests/kernels/test_*.py))
SANITIZED = $(sort $(filter-out %.py common programs cards compiles families,$(KERNELS)))
tests_of = $(if $(filter llama,$(1)),tests/llama/test_model.py -k "continues or crosses",\
	$(wildcard tests/kernels/test_$(1).py) tests/kernels/test_families.py --family $(1))

# cuda.bindings probes the driver for entry points, which would count as API errors.
sanitize: $(DEV_READY) ## Run the kernel tests under compute-sanitizer (ONLY="sgemm scan")
	$(if $(filter-out $(SANITIZED),$(ONLY)),$(error ONLY may name these: $(SANITIZED)))
	@printf -- '--tool %s $(PYTHON) -m pytest -q --no-pool -m "not large" %s\n' \
		$(foreach name,$(or $(ONLY),$(SANITIZED)),\
			$(foreach tool,memcheck racecheck,$(tool) '$(strip $(call tests_of,$(name)))')) | \
		KERNELBOOK_BACKEND=gpu xargs -L 1 -P $(JOBS:auto=4) \
			compute-sanitizer --error-exitcode 1 --report-api-errors no \
			--target-processes application-only \
			$(foreach theirs,cupy_ cublas cutlass xmma,--kernel-name-exclude kns=$(theirs))

clean: ## Delete the site and this machine's cached runs
	rm -rf _build dist

.venv/bin/python:
	@python3 -c 'import sys; sys.exit(sys.version_info < (3, 11) and "kernelbook needs Python 3.11 or later.")'
	python3 -m venv .venv

.venv/docs-%: pyproject.toml | .venv/bin/python
	@echo "Installing kernelbook[$*,nvcc,llama,docs] into .venv"
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --editable ".[$*,nvcc,llama,docs]"
	@touch $@

# CuPy imports without a driver, so the tests can check the names that the lessons use.
.venv/dev-%: $(DOCS_READY)
	@echo "Installing kernelbook[dev] into .venv"
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --editable ".[$*,dev]" \
		$(if $(filter cpu,$*),cupy-cuda12x)
	@touch $@
