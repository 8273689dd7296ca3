// Package delay computes the pauses between attempts, and waits them out.
package delay

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Backoff returns first, doubled so many times, but no more than limit. It is for
// callers that keep only a count of failures, and it adds no jitter.
func Backoff(first, limit time.Duration, doublings int) time.Duration {
	backoff := wait.Backoff{Duration: first, Factor: 2, Cap: limit, Steps: doublings}
	// Steps falls to 0 as soon as the cap is passed.
	for backoff.Steps > 0 {
		backoff.Step()
	}
	return min(backoff.Duration, limit)
}

// Sleep waits for d, or until ctx is done. It returns ctx's error.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}
