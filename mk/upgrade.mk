.PHONY: test-upgrade

test-upgrade: tools ## Upgrade from the released build, live and across a boot; needs the git history
	go test -count 1 -timeout 20m -tags upgrade ./test/upgrade
