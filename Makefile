# `make demo` and `make test` do all their own set-up.
PYTHON ?= python3
BIN := .venv/bin
BUILT_FROM := pyproject.toml constraints.txt CMakeLists.txt tools/write_bindings.py \
              $(wildcard firmware/*/*.[ch])

.PHONY: demo test bench model packages clean

demo: .venv/installed
	$(BIN)/fixguard demo

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 3 --dist loadgroup

bench: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python bench/regenerate.py $(ONLY)

model: .venv/installed
	$(BIN)/python tools/build_model.py

packages:
	@sh tools/install_packages.sh "$(PYTHON)" "$(or $(MAKECMDGOALS),demo)"

.venv/installed: $(BUILT_FROM) | packages
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

clean:
	rm -rf .venv build dist fixguard-demo
