IMAGE ?= servicelinks:$(shell sed -n 's/^appVersion: //p' config/chart/Chart.yaml)
OLDEST_KUBERNETES := 1.30.3
TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
HOST = $(shell rustc --print host-tuple)
# The cluster tests mostly wait, so more of them run at once than there are cores.
E2E := cargo test --locked --test e2e -- --test-threads 5
# This test runs alone. Beside others, the unoptimized operator can't read a page of its huge ConfigMaps in the
# minute that the API server allows.
WORST_NAMESPACE_TEST := cli::limits::a_namespace_of_the_worst_objects_hurts_no_other
# The tests that read the corpus are ignored unless there is one. The other ignored tests have targets of their own.
CONTROL_PLANE_TESTS := $(E2E) --skip $(WORST_NAMESPACE_TEST) \
	$(if $(SERVICELINKS_CORPUS),--include-ignored --skip node:: --skip apps:: --skip packaging::cargo_install)

.PHONY: demo test test-apps test-control-plane test-node test-other-webhook test-install test-oldest lint lint-release generate install static image bench

# KEEP=1 leaves the cluster up until Ctrl-C, and prints its kubeconfig.
demo:
	cargo build --locked --bins --example demo
	e2e/cluster/run $(TARGET_DIR)/debug/examples/demo $(if $(KEEP),--keep)

test: test-control-plane test-other-webhook test-apps test-node test-install

test-control-plane:
	cargo test --locked --bins
ifdef SERVICELINKS_CORPUS
	cargo test --locked --bins -- --ignored corpus
endif
	e2e/cluster/run $(CONTROL_PLANE_TESTS)
	e2e/cluster/run $(E2E) $(WORST_NAMESPACE_TEST)

test-node:
	e2e/cluster/node-tier $(E2E)

# Argo CD, Flux's CLI and Chromium.
test-apps:
	@if command -v micromamba >/dev/null && command -v chromium-headless-shell >/dev/null; then \
		$(E2E) --ignored apps::; \
	else \
		echo "SKIPPED the tests with Argo CD, Flux and Chromium. They need micromamba and chromium-headless-shell." >&2; \
		test -z "$$CI"; \
	fi

# It installs what is committed, and rebuilds the binary under test, so it runs alone.
test-install:
	e2e/cluster/run $(E2E) --ignored packaging::

# These run again beside a webhook that changes the template inside every one of our patches.
test-other-webhook:
	OTHER_WEBHOOK=1 e2e/cluster/run $(E2E) pacing:: batches:: rollbacks:: restore:: blocked:: owners:: crashes:: \
		releases::a_release_right_after_an_undo releases::an_undo verdicts::an_owners_undo

test-oldest:
	K8S_VERSION=$(OLDEST_KUBERNETES) e2e/cluster/run $(CONTROL_PLANE_TESTS)
	K8S_VERSION=$(OLDEST_KUBERNETES) e2e/cluster/run $(E2E) $(WORST_NAMESPACE_TEST)

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	shellcheck --external-sources .ci/run config/krew-manifest e2e/cluster/*

lint-release:
	actionlint .github/workflows/*.yaml
	cargo deny --locked check licenses sources

generate:
	cargo run --locked -- crds >crds/crds.yaml.new && mv crds/crds.yaml.new crds/crds.yaml
	cp crds/crds.yaml config/chart/files/crds.yaml
	"$$(e2e/cluster/fetch)/helm" template servicelinks config/chart --namespace servicelinks \
		--set 'crds.install=false,commonLabels.app\.kubernetes\.io/managed-by=kustomize' >config/base/operator.yaml

# The second name makes it a kubectl plugin.
install:
	cargo install --locked --path .
	ln -sf servicelinks "$${CARGO_INSTALL_ROOT:-$${CARGO_HOME:-$$HOME/.cargo}}/bin/kubectl-servicelinks"

static:
	RUSTFLAGS='-C target-feature=+crt-static' cargo build --locked --release --target $(HOST)
	mkdir -p $(TARGET_DIR)/image && cp $(TARGET_DIR)/$(HOST)/release/servicelinks $(TARGET_DIR)/image/

# A docker client with no engine behind it is passed over.
BUILDER ?= $(shell docker info >/dev/null 2>&1 && echo docker || command -v podman || command -v buildah)
image: static
	$(if $(BUILDER),,$(error make image needs docker, podman or buildah))
	BUILDAH_ISOLATION=chroot $(BUILDER) build --tag $(IMAGE) --file config/Containerfile $(TARGET_DIR)/image

# ONLY="files planner" runs just those parts. The hour of churn runs only when it is named.
bench:
	cargo build --locked --release --bins --example bench
	$(TARGET_DIR)/release/examples/bench $(ONLY)
