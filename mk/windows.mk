.PHONY: test-windows

WINE_TEST = GOOS=windows GOARCH=amd64 go test -count 1 -timeout 20m -tags wine -exec '$(CURDIR)/test/windows/run-in-wine'
WINE_PACKAGES = api/control api/supervisorapi supervisor supervisor/client supervisor/logforward \
	platform/acl platform/bootcipher platform/localsock platform/process platform/winservice

test-windows: ## Test the Windows programs and the Windows-specific packages under Wine
	scripts/need mmdebstrap iproute2
	scripts/wine-image
	GOOS=windows GOARCH=amd64 go build -tags $(BUILD_TAGS) -ldflags '$(LDFLAGS)' -o bin/windows/ ./cmd/... ./test/testutil/app ./test/windows/logwriter
	$(WINE_TEST) ./test/windows $(addprefix ./internal/,$(WINE_PACKAGES))
	$(WINE_TEST) ./internal/state/podlog -run 'FollowsAcrossRotation|ReopensCorruptLog'
