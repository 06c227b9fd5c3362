package control

import (
	"context"

	"berth/internal/pod"
)

// PullRequest names the images to store.
type PullRequest struct {
	Images      []string        `json:"images"`
	PullSecrets []pod.SecretRef `json:"pullSecrets,omitempty"`
}

// Pull stores images durably, and returns the digest of each.
func (c Client) Pull(ctx context.Context, req PullRequest) ([]string, error) {
	resp, err := c.callUnary(ctx, request{Method: methodPull, Pull: req})
	return resp.Digests, err
}
