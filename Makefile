# Each target sets up the environment that it needs in .venv. To use one that exists: make lint VENV=path/to/env
PYTHON ?= python3
VENV ?= .venv
PEERS ?= .venv-peers
ARGS ?=
SIZES ?= 0 1

RUN = $(VENV)/bin/python
TYPECHECK = build/typecheck

# An environment that was passed in is used as it is.
ifeq ($(VENV),.venv)
SAMPLES_READY = $(VENV)/.samples
DEV_READY = $(VENV)/.dev
DOCS_READY = $(VENV)/.docs
endif

.PHONY: demo test lint format docs bench bench-steps bench-ops bench-interfaces costs clean

demo: $(SAMPLES_READY)
	$(RUN) samples/digits.py $(ARGS)

test: $(DEV_READY)
	OARLOCK_CACHE_DIR="$${OARLOCK_CACHE_DIR:-$(CURDIR)/build/test-cache}" $(RUN) -m pytest -n 2 $(ARGS)

# mypy does not read the package-dir table in pyproject.toml, so it checks a copy in the installed layout.
lint: $(DEV_READY)
	rm -rf $(TYPECHECK)/oarlock
	mkdir -p $(TYPECHECK)
	cp -Rp api $(TYPECHECK)/oarlock
	cp -Rp eager jit runtime $(TYPECHECK)/oarlock
	status=0; \
	$(RUN) -m ruff check --output-format concise . || status=1; \
	$(RUN) -m ruff format --check --quiet . || status=1; \
	(cd $(TYPECHECK) && "$(abspath $(RUN))" -m mypy --config-file ../../pyproject.toml -p oarlock) || status=1; \
	exit $$status

format: $(DEV_READY)
	$(RUN) -m ruff check --fix-only --quiet .
	$(RUN) -m ruff format --quiet .

docs: $(DOCS_READY)
	$(RUN) tools/build_docs.py build/docs $(ARGS)

# A script that misses its goal fails the target, but only after the others have run.
bench:
	$(MAKE) --keep-going --jobs=1 bench-steps bench-ops bench-interfaces

at_each_size = status=0; for size in $(SIZES); do echo "size $$size"; $(RUN) $(1) --size $$size $(ARGS) || status=1; done; exit $$status
pythons = $(foreach peer,$(1),--python $(peer)=$(PEERS)/$(peer)/bin/python)

bench-steps: $(SAMPLES_READY) $(PEERS)/torch/.ready $(PEERS)/jax/.ready $(PEERS)/paddle/.ready
	$(call at_each_size,benchmarks/run.py $(call pythons,torch jax paddle))

bench-ops: $(SAMPLES_READY) $(PEERS)/torch/.ready
	$(RUN) benchmarks/ops.py $(call pythons,torch) $(ARGS)

bench-interfaces: $(DEV_READY)
	$(call at_each_size,benchmarks/interfaces.py)

costs: $(DEV_READY)
	$(RUN) -m pytest benchmarks/test_costs.py $(ARGS)

clean:
	rm -rf build dist .venv .venv-peers

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/.samples .venv/.dev .venv/.docs: .venv/.%: pyproject.toml | .venv/pyvenv.cfg
	.venv/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@

# The peers' requirements conflict, so each has an environment of its own.
PACKAGES_torch = torch==2.13.0 numpy
PACKAGES_jax = jax diffrax folx
PACKAGES_paddle = paddlepaddle==3.3.1 setuptools

$(PEERS)/%/.ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check $(PACKAGES_$*)
	touch $@
