PYTHON ?= python3
BIN := .venv/bin
PROTO := weaklink_proto/v1/weaklink.proto
protoc = PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python -m grpc_tools.protoc -Iprotos \
	--python_out=$(1) --grpc_python_out=$(1) --mypy_out=quiet:$(1) --mypy_grpc_out=quiet:$(1) $(PROTO)

.PHONY: demo test lint stubs lock bench verify

demo: .venv/installed
	$(BIN)/weaklink demo

# TESTS chooses by marker. The slow tests run real exports and the manual, and kill real processes.
# Processes that the tests start must not each compile the source. Tests wait for those, and for each
# other, so three workers keep two cores busier than two do.
TESTS ?= not slow
test: lint
	$(BIN)/python -m compileall -q client service protos
	$(BIN)/pytest -q -n 3 --dist worksteal -m "$(TESTS)"

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check --quiet
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/buf lint protos
	fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && $(call protoc,$$fresh) && \
		for stub in "$$fresh"/weaklink_proto/v1/*; do \
			cmp "$$stub" "protos/weaklink_proto/v1/$${stub##*/}" || { echo "Run: make stubs"; exit 1; }; \
		done

stubs: .venv/installed-dev
	$(call protoc,protos)

lock: .venv/installed-dev
	$(BIN)/pip freeze --exclude-editable > constraints.txt
	{ echo "# What the [cuda] extra adds, and the headers for tests/fake_gpu."; \
		$(BIN)/pip install --dry-run -c constraints.txt '.[cuda]' 'nvidia-cuda-crt==13.*' | \
		grep '^Would install' | tr ' ' '\n' | sed -nE 's/^(nvidia.*)-([0-9.]+)$$/\1==\2/p'; \
	} > constraints-cuda.txt

# IMAGES is a folder of photographs, and ARGS goes to the first script. The last script needs
# ImageNet's photographs, in a folder for each WordNet id, and takes COMPARE_ARGS.
bench: .venv-bench/installed
	.venv-bench/bin/python benchmarks/speed.py $(if $(IMAGES),--images $(IMAGES)) $(ARGS)
	.venv-bench/bin/python benchmarks/gradients.py $(if $(IMAGES),--images $(IMAGES))
	$(if $(IMAGES),.venv-bench/bin/python benchmarks/compare.py $(IMAGES) $(COMPARE_ARGS))

verify: .venv-bench/installed
	.venv-bench/bin/python benchmarks/verify_configs.py
	.venv-bench/bin/python benchmarks/verify_yolo.py
	.venv-bench/bin/python benchmarks/verify.py $(if $(IMAGES),--images $(IMAGES)) $(ARGS)

.venv-bench/installed: pyproject.toml
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet -e '.[bench]'
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@ .venv/installed
