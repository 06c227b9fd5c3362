.PHONY: demo

demo: build ## Deploy, update, roll back and remove a pod under load, and run a Compose application, in a sandbox
	@scripts/need runc crun docker-registry busybox-static iproute2 iptables nftables
	@scripts/test-images application
	@go build -ldflags=-s -o bin/test/ ./cmd/berth ./test/testutil/app ./test/demo
	@scripts/sandbox bin/test/demo
