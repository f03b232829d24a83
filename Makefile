# `make demo`, `make quick` and `make test` set up all that they need.
# docs/development.md describes every target.

TESTBED := tests/testbed/cluster
TOOLS := $(or $(CLUSTER_TOOLS),/var/cache/testbed)/tools/bin
IMAGE := localhost/kubectl-pg:dev
# The Cargo profile that `cluster` and `demo` install. `release` runs faster, but compiles longer.
PROFILE ?= dev
TARGET := $(or $(CARGO_TARGET_DIR),target)
BINARIES := $(TARGET)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
ROOT := .
GENERATED := manifests/generated docs/reference
# The repository whose releases have the archives of `dist`.
RELEASE_URL ?= https://github.com/kubectl-pg/kubectl-pg
# The release that `upgrade` starts from.
RELEASE := 0c895aa

SCRIPTS := .ci/run fuzz/run image/install-clients release/archive release/krew-manifest \
  release/static-rustc tests/bench/run tests/check-dependencies tests/clippy-rustc tests/demo \
  tests/install-from-git tests/meanwhile tests/monitoring/check $(TESTBED) \
  $(wildcard tests/testbed/*.sh $(addprefix tests/promises/,build-release record rustdoc-json upgrade))
PYTHON := $(wildcard tests/bench/*.py tests/promises/*.py)

# With CLIPPY=yes, building also lints: every target, with every feature.
ifdef CLIPPY
export RUSTC_WORKSPACE_WRAPPER := $(CURDIR)/tests/clippy-rustc
else ifeq ($(shell uname),Linux)
export RUSTC_WORKSPACE_WRAPPER := $(CURDIR)/release/static-rustc
endif
CARGO_FLAGS := --locked --workspace $(if $(CLIPPY),--all-features)

# Sets of end-to-end tests, as nextest's filtersets.
NO_KUBERNETES := test(/^executor::|^promises::(commands|exports|json|snapshot|stored)::/)
ALONE := test(/^alone::/)
# These need no Kubernetes and do not depend on timing, so they can run beside those in `alone::`.
FILLING_MODULES := accidents as_of base_backups cascades damage differences differential environment \
  events filters histories incremental keep_going masking migrations missing_rows parts recoveries \
  round_trip targets undo
FILLERS := test(/^executor::($(subst $() ,|,$(FILLING_MODULES)))::/)
# tests/promises/upgrade runs this one, on a testbed that it sets up itself.
UPGRADE := test(/^promises::upgrade/)

# Prints each test's time. .config/nextest.toml has its settings.
NEXTEST := $(TESTBED) exec $(TOOLS)/cargo-nextest nextest run --offline $(CARGO_FLAGS) --test e2e
# Runs one seeded test, and shows its progress.
SEEDED := $(TESTBED) exec cargo test --offline $(CARGO_FLAGS) --test e2e -- --nocapture
FIRST_SEED ?= 0
# What `test-long` runs on one testbed, and then what needs no testbed or has its own.
SUITES ?= heavy histories migrations recoveries accidents failovers node-faults chaos properties upgrade
OWN_TESTBED := properties upgrade

.NOTPARALLEL:
.PHONY: build setup binaries lint style generate check-generated dist unit quick test e2e \
  test-long properties heavy histories migrations recoveries accidents failovers node-faults chaos upgrade fuzz cluster \
  demo bench down

build:
	cargo build --release --locked --workspace

setup:
	@command -v cargo >/dev/null || { echo "cargo is not on the PATH: install Rust from https://rustup.rs" >&2; exit 1; }
	$(TESTBED) install

binaries: setup
	cargo build --profile $(PROFILE) $(CARGO_FLAGS) $(if $(filter dev,$(PROFILE)),--all-targets)

lint: style
	cargo clippy --locked --workspace --all-targets --all-features -- -D warnings

style: setup
	cargo fmt --all --check
	tests/check-dependencies
	shellcheck -x $(SCRIPTS)
	$(TOOLS)/ruff check --no-cache tests/databases/same $(PYTHON)
	$(TOOLS)/mypy --strict --scripts-are-modules --cache-dir $(TARGET)/mypy $(PYTHON)
	$(TOOLS)/actionlint .github/workflows/*.yaml
	PATH=$(TOOLS):$$PATH tests/monitoring/check

generate: binaries
	rm -rf $(addprefix $(ROOT)/,$(GENERATED))
	$(BINARIES)/generate-manifests $(ROOT)
	$(BINARIES)/kubectl-pg reference >$(ROOT)/docs/reference/commands.md

check-generated: binaries
	$(MAKE) -o binaries generate ROOT=$(TARGET)/generated
	@for path in $(GENERATED); do \
	  diff -ru $$path $(TARGET)/generated/$$path || { echo "Generated files are stale: run make generate" >&2; exit 1; }; \
	done

# This machine's archive. The release workflow adds those of the other platforms.
dist: build
	release/archive $(TARGET)/release/kubectl-pg dist
	release/krew-manifest dist $(RELEASE_URL) >krew-manifest.yaml

unit: binaries
	PROPTEST_RNG_SEED=$(or $(SEED),1) \
	  $(TOOLS)/cargo-nextest nextest run $(CARGO_FLAGS) --profile unit -E 'not binary(e2e)'

# `quick`, `test` and `test-long` each have a testbed of their own, so that one which `make demo`
# left up is not lost. They all build with clippy, and so share what is compiled.
quick test test-long: export CLIPPY := yes

quick: export CLUSTER_NAME := kubectl-pg-quick
quick:
	$(MAKE) unit
	@trap '$(TESTBED) down' EXIT; \
	  $(TESTBED) minio $(BINARIES) && $(MAKE) -o binaries e2e-without-kubernetes

test: export CLUSTER_NAME := kubectl-pg-test
test:
	$(TESTBED) install-compiler
	tests/meanwhile '$(MAKE) -o setup binaries' '$(MAKE) style && $(TESTBED) prepare 17 18'
	@trap '$(TESTBED) down' EXIT; \
	  tests/meanwhile '$(MAKE) -o binaries cluster' '$(MAKE) -o binaries check-generated unit' && \
	  $(MAKE) -o binaries e2e

# `e2e` and the targets down to `chaos` use the testbed that is up. ONLY=word chooses the tests that
# have the word in their names.
e2e: binaries
	@status=0; \
	  $(NEXTEST) --no-tests pass -E 'not $(ALONE) and not $(FILLERS)' $(ONLY) || status=1; \
	  $(NEXTEST) --no-tests pass -E '$(ALONE) or $(FILLERS)' --profile alone $(ONLY) || status=1; \
	  exit $$status

.PHONY: e2e-without-kubernetes
e2e-without-kubernetes: binaries
	$(NEXTEST) --profile quick -E '$(NO_KUBERNETES)' $(ONLY)

# The tests that are marked #[ignore], because they are too slow for `make test`.
heavy: export CARGO_INSTALLED := $(abspath $(TARGET))/installed
heavy: binaries
	$(TESTBED) install-extras
	$(TESTBED) postgres 16
	$(TESTBED) packaged-postgres
	tests/install-from-git $(CARGO_INSTALLED) $(TARGET)
	@status=0; \
	  $(NEXTEST) --no-tests pass --run-ignored only -E 'not $(ALONE) and not $(UPGRADE)' $(ONLY) || status=1; \
	  $(NEXTEST) --no-tests pass --run-ignored only -E '$(ALONE)' --profile alone $(ONLY) || status=1; \
	  exit $$status

# 6 seeds in a row cover every major.
histories: binaries
	FIRST_SEED=$(FIRST_SEED) RUNS=$(or $(RUNS),12) $(SEEDED) executor::histories

# 55 seeds in a row cover every statement.
migrations: binaries
	for major in $(or $(MAJOR),13 14 15 16 17 18); do \
	  MAJOR=$$major FIRST_SEED=$(FIRST_SEED) RUNS=$(or $(RUNS),55) $(SEEDED) any_migration || exit; \
	done

# 6 seeds in a row cover every major.
recoveries: binaries
	FIRST_SEED=$(FIRST_SEED) RUNS=$(or $(RUNS),102) $(SEEDED) executor::recoveries

# 30 seeds in a row cover every major, with and without a truncation.
accidents: binaries
	FIRST_SEED=$(FIRST_SEED) RUNS=$(or $(RUNS),120) $(SEEDED) executor::accidents

# 39 seeds in a row cover every fault, both brief and lasting.
failovers: binaries
	FIRST_SEED=$(FIRST_SEED) RUNS=$(or $(RUNS),60) $(SEEDED) alone::failovers

# 40 seeds in a row cover every fault at every node, both brief and lasting.
node-faults: binaries
	FIRST_SEED=$(FIRST_SEED) RUNS=$(or $(RUNS),100) $(SEEDED) --ignored after_any_fault_of_a_node

# 105 seeds in a row cover every fault at every step.
chaos: binaries
	FIRST_SEED=$(FIRST_SEED) RUNS=$(or $(RUNS),105) $(SEEDED) alone::chaos

properties: binaries
	PROPTEST_CASES=2000 $(MAKE) -o binaries unit

upgrade: binaries
	tests/promises/upgrade $(RELEASE) $(BINARIES)

# One suite's failure does not stop the others.
test-long: export CLUSTER_NAME := kubectl-pg-test-long
test-long:
	$(MAKE) binaries
	@seed=$(or $(SEED),$$(shuf -i 0-999999 -n 1)); failed=; \
	  echo "The seed is $$seed. To repeat this run: make test-long SEED=$$seed SUITES='$(SUITES)'"; \
	  run() { $(MAKE) -o binaries $$1 SEED=$$seed FIRST_SEED=$$seed || failed="$$failed $$1"; }; \
	  trap '$(TESTBED) down' EXIT; \
	  for suite in $(filter $(OWN_TESTBED),$(SUITES)); do run $$suite; done; \
	  for suite in $(filter-out $(OWN_TESTBED),$(SUITES)); do $(MAKE) -o binaries cluster && run $$suite || exit; done; \
	  [ -z "$$failed" ] || { echo "To repeat what failed: make test-long SEED=$$seed SUITES='$${failed# }'" >&2; exit 1; }

fuzz: setup
	fuzz/run $(or $(SECONDS),300)

cluster: binaries
	$(TESTBED) up
	$(TESTBED) postgres 17
	$(TESTBED) postgres 18
	$(TESTBED) image $(IMAGE) $(BINARIES)
	$(TESTBED) exec kubectl pg install --image $(IMAGE)

demo: cluster
	$(TESTBED) exec tests/demo

bench: setup build
	$(TESTBED) install-extras
	CLUSTER_NAME=kubectl-pg-bench CLUSTER_STOCK=yes tests/bench/run $(TARGET)/release $(ONLY)

down:
	$(TESTBED) down
