# `make demo` and `make test` set up all that they need. docs/development.md describes every target.

TESTBED := tests/testbed/cluster
IMAGE := localhost/kubectl-pg:dev
# The Cargo profile that `cluster` and `demo` install. `release` runs faster, and takes longer to compile.
PROFILE ?= dev
TARGET := $(or $(CARGO_TARGET_DIR),target)
BINARIES := $(TARGET)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
SCRIPTS := .ci/run fuzz/run release/archive release/krew-manifest release/static-rustc tests/clippy-rustc tests/meanwhile tests/bench/run tests/monitoring/check image/install-clients tests/demo tests/install-from-git tests/testbed/cluster $(wildcard tests/testbed/*.sh)
PYTHON := $(wildcard tests/bench/*.py)
E2E := CARGO_INSTALLED=$(abspath $(TARGET))/installed $(TESTBED) exec cargo test --offline --locked --workspace --test e2e --
# These need no controller and race with nothing, so they can use the cores that the tests in `alone::` leave idle.
FILLERS := executor::histories:: executor::migrations:: executor::round_trip::
ROOT := .
GENERATED := manifests/generated docs/reference
# The repository whose releases have the archives of `dist`.
RELEASE_URL ?= https://github.com/kubectl-pg/kubectl-pg
LINTERS := $(or $(CLUSTER_TOOLS),/var/cache/testbed)/tools/bin

# With CLIPPY=yes, building also lints: every target, with every feature.
ifdef CLIPPY
export RUSTC_WORKSPACE_WRAPPER := $(CURDIR)/tests/clippy-rustc
else ifeq ($(shell uname),Linux)
export RUSTC_WORKSPACE_WRAPPER := $(CURDIR)/release/static-rustc
endif

.NOTPARALLEL:
.PHONY: build setup binaries lint style generate check-generated unit installed e2e chaos failovers migrations fuzz test test-long cluster demo bench dist down

build:
	cargo build --release --locked --workspace

setup:
	@command -v cargo >/dev/null || { echo "cargo is not on the PATH: install Rust from https://rustup.rs" >&2; exit 1; }
	$(TESTBED) install

binaries: setup
	cargo build --profile $(PROFILE) --locked --workspace $(if $(filter dev,$(PROFILE)),--all-targets) $(if $(CLIPPY),--all-features)

lint: style
	cargo clippy --locked --workspace --all-targets --all-features -- -D warnings

style: setup
	cargo fmt --all --check
	shellcheck -x $(SCRIPTS)
	$(LINTERS)/ruff check --no-cache tests/databases/same $(PYTHON)
	$(LINTERS)/mypy --strict --scripts-are-modules --cache-dir $(TARGET)/mypy $(PYTHON)
	$(LINTERS)/actionlint .github/workflows/*.yaml
	PATH=$(LINTERS):$$PATH tests/monitoring/check

generate: binaries
	rm -rf $(addprefix $(ROOT)/,$(GENERATED))
	$(BINARIES)/generate-manifests $(ROOT)
	$(BINARIES)/kubectl-pg reference >$(ROOT)/docs/reference/commands.md

check-generated:
	$(MAKE) generate ROOT=$(TARGET)/generated
	@for path in $(GENERATED); do \
	  diff -ru $$path $(TARGET)/generated/$$path || { echo "Generated files are stale: run make generate" >&2; exit 1; }; \
	done

# This machine's archive. The release workflow adds those of the other platforms.
dist: build
	release/archive $(TARGET)/release/kubectl-pg dist
	release/krew-manifest dist $(RELEASE_URL) >krew-manifest.yaml

unit: binaries
	PROPTEST_RNG_SEED=$(or $(SEED),1) cargo test --locked --workspace --lib --bins

installed: binaries
	tests/install-from-git $(TARGET)/installed $(TARGET)

# Against the testbed that `make cluster` left up. ONLY=word runs the tests that have the word in their names.
e2e: binaries $(if $(if $(ONLY),$(findstring $(ONLY),installed::distribution::the_plugin_that_cargo_installs_from_git),all),installed)
	$(E2E) --test-threads 4 --skip alone:: $(or $(ONLY),$(addprefix --skip ,$(FILLERS)))
	$(if $(ONLY),,tests/meanwhile '$(E2E) --test-threads 1 alone::' '$(E2E) --test-threads 2 $(FILLERS)')

# The fault suite at length, against the testbed that `make cluster` left up.
chaos: binaries
	FIRST_SEED=$(or $(FIRST_SEED),0) RUNS=$(or $(RUNS),100) $(E2E) --nocapture alone::chaos

# Likewise, the faults of a PostgresCluster.
failovers: binaries
	FIRST_SEED=$(or $(FIRST_SEED),0) RUNS=$(or $(RUNS),60) $(E2E) --nocapture alone::failovers

# Likewise, DDL at random steps of a backup. 55 seeds in a row cover every statement.
migrations: binaries
	for major in $(or $(MAJOR),13 14 15 16 17 18); do \
	  MAJOR=$$major FIRST_SEED=$(or $(FIRST_SEED),0) RUNS=$(or $(RUNS),55) $(E2E) --nocapture any_migration || exit; \
	done

fuzz: setup
	fuzz/run $(or $(SECONDS),300)

# A testbed of its own, so that one left up by `make demo` is not lost.
test: export CLUSTER_NAME := kubectl-pg-test
test: export CLIPPY := yes
test: style
	tests/meanwhile '$(MAKE) -o setup binaries' '$(TESTBED) prepare 17 18'
	$(MAKE) check-generated unit
	@trap '$(TESTBED) down' EXIT; \
	  tests/meanwhile '$(MAKE) -o binaries cluster' '$(MAKE) -o binaries installed' && $(MAKE) -o installed e2e

# The seeded suites at length, on a testbed of their own.
test-long: export CLUSTER_NAME := kubectl-pg-test-long
test-long: binaries
	PROPTEST_CASES=2000 $(MAKE) -o binaries unit
	@trap '$(TESTBED) down' EXIT; $(MAKE) -o binaries cluster migrations failovers chaos

cluster: binaries
	$(TESTBED) up
	$(TESTBED) postgres 17
	$(TESTBED) postgres 18
	$(TESTBED) image $(IMAGE) $(BINARIES)
	$(TESTBED) exec kubectl pg install --image $(IMAGE)

demo: cluster
	$(TESTBED) exec tests/demo

bench: setup build
	CLUSTER_NAME=kubectl-pg-bench CLUSTER_STOCK=yes tests/bench/run $(TARGET)/release $(ONLY)

down:
	$(TESTBED) down
