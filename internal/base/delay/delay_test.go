package delay

import (
	"context"
	"errors"
	"math"
	"testing"
	"time"
)

func TestBackoff(t *testing.T) {
	for doublings, want := range map[int]time.Duration{-1: 2, 0: 2, 1: 4, 3: 16, 4: 30, math.MaxInt: 30} {
		if got := Backoff(2, 30, doublings); got != want {
			t.Errorf("after %d doublings: %d, want %d", doublings, got, want)
		}
	}
}

func TestSleepEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	if err := Sleep(ctx, 0); err != nil {
		t.Fatal(err)
	}
	cancel()
	if err := Sleep(ctx, time.Hour); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
}
