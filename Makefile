# `make help` lists the targets. Each installs the tools that it needs, through scripts/need.

BERTH_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/berth
VERSION ?= $(shell scripts/version)
RACE_PACKAGES ?= ./...
FAULTS ?= 2000
UPDATES ?= 500
# gRPC's tracing uses text/template, which keeps the linker from dropping unused methods: a tenth of the agent's size.
BUILD_TAGS = grpcnotrace
LDFLAGS = -s -w -X berth/internal/platform/version.version=$(VERSION)

export BERTH_CACHE
export CGO_ENABLED = 0
export PATH := $(BERTH_CACHE)/bin:$(PATH)

TEST_TOOLS = runc crun docker-registry busybox-static mmdebstrap umoci iproute2 iptables nftables e2fsprogs xfsprogs fdisk \
	gnupg zstd tmux bsdutils docker.io systemd-container gcc libc6-dev conda:consul conda:opentofu:tofu \
	rsyslog conda:prometheus conda:docker-compose

.PHONY: build help test race soak fuzz lint tools clean
.NOTPARALLEL:

build: ## Build bin/core_plugin and bin/berth
	go build -tags $(BUILD_TAGS) -ldflags '$(LDFLAGS)' -o bin/ ./cmd/...

help: ## List the targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | expand -t 16

tools:
	scripts/need $(TEST_TOOLS)
	scripts/test-images
	scripts/systemd-image

# The end-to-end suites mostly wait, so more packages than cores run at once. `make lint` runs go vet.
test: tools ## Run the unit and end-to-end tests, except the fault suite
	go test -p 3 -vet=off -count 1 -timeout 20m $$(go list ./... | grep -vx berth/test/faults)

race: tools ## Run the same tests, and the agent in them, under the race detector; accepts RACE_PACKAGES
	CGO_ENABLED=1 go test -race -vet=off -count 1 -timeout 40m $(RACE_PACKAGES)

soak: tools ## Run the fault suite with 2,000 faults and 500 updates, and 100 updates under load; accepts SEED, FAULTS and UPDATES
	go test -vet=off -count 1 -timeout 60m -v ./test/faults -faults $(FAULTS) -updates $(UPDATES) -seed $(or $(SEED),$$$$)
	go test -vet=off -count 1 -timeout 20m -v ./test/networks -run TestUpdate_ConsecutiveUpdates -updates 100

fuzz: tools ## Fuzz each parser for FUZZTIME
	scripts/fuzz $(or $(FUZZTIME),10s)

lint: ## Check the vocabulary, and run golangci-lint and go vet on all code for Linux and Windows
	scripts/need go:github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.16.0
	go run ./test/lint
	GOOS=linux golangci-lint run
	GOOS=windows golangci-lint run
	GOOS=linux go vet ./...
	GOOS=windows go vet ./...
	GOOS=darwin go vet ./cmd/berth

clean: ## Delete what was built
	rm -rf bin dist

include $(wildcard mk/*.mk)
