TARGETS ?= linux/amd64 linux/arm64 windows/amd64 windows/arm64
FORMATS ?= deb rpm tar goo zip
DIST ?= dist

.PHONY: packages install uninstall test-install test-vm

packages: build ## Build bin/berth, and the packages in dist/; TARGETS=linux/amd64 and FORMATS=deb select a subset
	VERSION='$(VERSION)' BUILD_TAGS='$(BUILD_TAGS)' LDFLAGS='$(LDFLAGS)' FORMATS='$(FORMATS)' DIST='$(DIST)' packaging/build $(TARGETS)

# Go is rarely on root's PATH, so the build runs as the calling user and only the installation uses sudo.
AS_ROOT = $(if $(DESTDIR)$(filter 0,$(shell id -u)),,sudo) env PREFIX='$(PREFIX)' DESTDIR='$(DESTDIR)'

install: build ## Install under PREFIX (/usr/local) and start Berth; with DESTDIR, only copy the files
	$(AS_ROOT) sh packaging/linux/install.sh --from bin

uninstall: ## Stop Berth and its pods, and remove the installed files; data is retained
	$(AS_ROOT) sh packaging/linux/install.sh --uninstall

INSTALL_TOOLS = docker-registry busybox-static mmdebstrap iproute2 systemd-container zip

test-install: ## Install, upgrade and remove the built packages under systemd, in a container
	scripts/need $(INSTALL_TOOLS) conda:powershell:pwsh
	go test -tags install -count 1 -timeout 20m ./test/install -skip TestVM

test-vm: ## Follow the README in an emulated VM, then test limits, AppArmor, reboots and a power loss there
	scripts/need $(INSTALL_TOOLS) qemu-system-x86 e2fsprogs
	go test -tags install -count 1 -timeout 40m ./test/install -run TestVM
