# Each target does its own set-up, in folders that git ignores. It needs only Python 3.11+;
# name another interpreter with `make PYTHON=python3.13 test`.
PYTHON ?= python3

UV := .tools/bin/uv
# The editable install is a tree of links in build/. uv does not notice when that is deleted.
RELINK = $(if $(wildcard build/__editable__*),,--reinstall-package edgewise)
RUN = $(UV) run --all-extras $(RELINK)
NPM_BIN := .servers/node/node_modules/.bin
export UV_PYTHON := $(PYTHON)
export UV_PYTHON_DOWNLOADS := never

.PHONY: help demo dev test lint docs bench bench-fleet soak servers demo-fleet

help:
	@echo "make demo     answer a question about these docs with a RAG graph"
	@echo "              (demo-fleet: the same on two workers, with PostgreSQL and Temporal)"
	@echo "make dev      open the debugger on the examples (ARGS=--no-open goes to edgewise dev)"
	@echo "make test     run the tests (ARGS='-k mermaid' goes to pytest)"
	@echo "make lint     run ruff, mypy and import-linter, then Biome and tsc (with npm)"
	@echo "make docs     build the manual and the API reference into site/"
	@echo "make bench    measure against other libraries (ARGS=chain picks a workload)"
	@echo "              (bench-fleet: measure the workers)"
	@echo "make soak     kill stored runs 10,000 times, and check them (ARGS='--kills 500' is shorter)"
	@echo "make servers  install the Mermaid parser, the AG-UI client, Chromium, models, pandoc, llama.cpp, PostgreSQL, PgBouncer and Temporal"

demo: $(UV)
	$(RUN) --no-dev python examples/rag.py docs "How do I send each member of a union to its own node?"

dev: $(UV)
	$(RUN) --no-dev edgewise dev examples/tour.py:assistant examples/tour.py:rag \
		examples/nested.py:app examples/tour.py:corrective examples/review.py:graph \
		examples/miswired.py:graph $(ARGS)

demo-fleet: $(UV) .servers/postgres/installed .servers/temporal/installed
	$(RUN) --no-dev python examples/rag_fleet.py docs "How do I route by type?" "What can be stored?"

test: $(UV)
	$(RUN) pytest -n auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: $(UV) .servers/node/installed
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports
	$(NPM_BIN)/biome check --error-on-warnings
	$(NPM_BIN)/tsc --project debugger/jsconfig.json

docs: $(UV)
	$(RUN) --no-dev --group docs zensical build --clean

# uv keeps the peers in an environment of their own, so they never reach .venv.
bench: $(UV)
	$(RUN) --no-dev --with-requirements benchmarks/peers.txt python benchmarks/run.py $(ARGS)

bench-fleet: $(UV) .servers/postgres/installed .servers/temporal/installed
	$(RUN) --no-dev --with psutil python benchmarks/cluster.py

soak: $(UV) .servers/postgres/installed
	PYTHONPATH=tests:examples $(RUN) python -m soak $(ARGS)

$(UV):
	$(PYTHON) -m venv --clear .tools
	.tools/bin/python -m pip install --quiet --disable-pip-version-check uv

# Each install makes its target last, so one that was interrupted starts over.
servers: .servers/node/installed .servers/llama/installed .servers/smollm2.gguf \
	.servers/minilm/installed .servers/reranker/installed .servers/postgres/installed \
	.servers/pgbouncer/installed .servers/temporal/installed .servers/pandoc/installed \
	.servers/chromium/installed

need = command -v $(1) >/dev/null || { echo "make needs $(1) on PATH: $(2)" >&2; exit 1; }

.servers/node/installed: tests/servers/package.json
	@$(call need,npm,install Node.js 20 or later)
	rm -rf $(@D) && mkdir -p $(@D) && cp $< $(@D)
	cd $(@D) && npm install --ignore-scripts --no-audit --no-fund --loglevel=error
	touch $@

conda = micromamba create --yes --quiet --override-channels --channel conda-forge --prefix

.servers/llama/installed: PACKAGES = 'llama.cpp=*=cpu*'
.servers/temporal/installed: PACKAGES = temporalio-cli
.servers/pandoc/installed: PACKAGES = pandoc
.servers/llama/installed .servers/temporal/installed .servers/pandoc/installed:
	@$(call need,micromamba,it fetches servers from conda-forge)
	rm -rf $(@D) && mkdir -p .servers
	$(conda) "$(CURDIR)/$(@D)" $(PACKAGES)
	touch $@

# For root, PostgreSQL runs as `nobody`, who may not be able to read this checkout.
.servers/postgres/installed:
	@$(call need,micromamba,it fetches servers from conda-forge)
	rm -rf $(@D) && mkdir -p .servers
	if [ "$$(id -u)" = 0 ]; then \
		folder=$$(mktemp -d) && chmod 755 "$$folder" && umask 022 && \
		$(conda) "$$folder/postgres" postgresql pgvector && ln -s "$$folder/postgres" $(@D); \
	else $(conda) "$(CURDIR)/$(@D)" postgresql pgvector; fi
	touch $@

# PgBouncer and Chromium come from Debian's packages, which are unpacked here with the libraries
# that this machine lacks. That needs no root. On other systems, install them yourself first.
apt = apt-get -qq -o Debug::NoLocking=1 -o APT::Sandbox::User="$$(id -un)" \
	-o Dir::State::Lists="$(CURDIR)/$(@D)/apt/lists" -o Dir::Cache="$(CURDIR)/$(@D)/apt"
unpack = $(call need,apt-get,or else install $(firstword $(1)) yourself); \
	mkdir -p $(@D)/apt/lists/partial $(@D)/apt/archives/partial && $(apt) update && \
	$(apt) install --download-only --reinstall --no-install-recommends $(1) && \
	for package in $(@D)/apt/archives/*.deb; do dpkg-deb -x "$$package" $(@D) || exit; done && \
	rm -rf $(@D)/apt

.servers/pgbouncer/installed:
	rm -rf $(@D) && mkdir -p $(@D)/usr/sbin
	if program=$$(command -v pgbouncer); then ln -s "$$program" $(@D)/usr/sbin/pgbouncer; \
	else $(call unpack,pgbouncer); fi
	touch $@

.servers/chromium/installed: tests/servers/chromium.sh
	rm -rf $(@D) && mkdir -p $(@D)
	if program=$$(command -v chromium || command -v chromium-browser || command -v google-chrome); \
	then ln -s "$$program" $(@D)/chromium; \
	else $(call unpack,chromium fonts-dejavu-core fontconfig-config) && cp $< $(@D)/chromium; fi
	touch $@

.servers/smollm2.gguf: tests/servers/convert_model.py | $(UV)
	mkdir -p $(@D)
	HF_HUB_DISABLE_TELEMETRY=1 $(UV) run --script $< $@.partial
	mv $@.partial $@

.servers/minilm/installed: | $(UV)
	HF_HUB_DISABLE_TELEMETRY=1 $(UV) tool run --from huggingface-hub hf download --quiet \
		Xenova/all-MiniLM-L6-v2 tokenizer.json onnx/model.onnx --local-dir $(@D)
	touch $@

.servers/reranker/installed: tests/servers/convert_reranker.py .servers/minilm/installed | $(UV)
	rm -rf $(@D)
	HF_HUB_DISABLE_TELEMETRY=1 $(UV) run --script $< .servers/minilm/onnx/model.onnx $(@D)
	touch $@
