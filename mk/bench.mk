.PHONY: bench

# The benchmark's tools have a separate cache, so that its crun and its Docker are not on the PATH of the tests.
BENCH_CACHE = $(BERTH_CACHE)/bench
CONTAINERD = $(foreach program,containerd ctr containerd-shim-runc-v2,go:github.com/containerd/containerd/v2/cmd/$(program)@v2.4.4)

bench: build ## Compare Berth with Docker, Podman and containerd; accepts ROWS, SAMPLES, PEERS, PODS and BENCH_DOCS=1
	scripts/need docker-registry mmdebstrap pigz busybox-static iproute2 iptables nftables curl
	BERTH_CACHE=$(BENCH_CACHE) GOFLAGS=-tags=no_btrfs,no_devmapper,no_zfs,no_cri scripts/need \
		conda:podman=5.8 conda:crun conda:docker-cli:docker conda:docker-compose $(CONTAINERD)
	ln -sf "$$(scripts/debian-root docker trixie docker.io)"/usr/sbin/docker* $(BENCH_CACHE)/bin
	scripts/test-images bench
	go build -buildvcs=false -ldflags=-s -o bin/bench/ ./test/bench ./test/testutil/app
	PATH=$(BENCH_CACHE)/bin:$$PATH:/usr/sbin scripts/sandbox bin/bench/bench $(if $(ROWS),-rows '$(ROWS)') \
		$(if $(SAMPLES),-samples $(SAMPLES)) $(if $(PEERS),-peers '$(PEERS)') $(if $(PODS),-pods $(PODS)) $(if $(BENCH_DOCS),-docs)
