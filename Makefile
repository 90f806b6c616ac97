IMAGE ?= servicelinks:$(shell sed -n 's/^appVersion: //p' config/chart/Chart.yaml)
TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
HOST = $(shell rustc --print host-tuple)

.PHONY: demo test test-all lint generate install static image bench

# KEEP=1 leaves the cluster up until Ctrl-C, and prints its kubeconfig.
demo:
	cargo build --locked --bins --example demo
	e2e/cluster/run $(TARGET_DIR)/debug/examples/demo $(if $(KEEP),--keep)

test:
	@e2e/tiers quick

test-all:
	@e2e/tiers all

# One tier, such as test-unit or test-api. CONTRIBUTING.md lists them.
test-%:
	@e2e/tiers $*

lint: test-lint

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
