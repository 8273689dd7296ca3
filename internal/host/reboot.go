package host

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/command"
)

// Reboot asks the host's init for an orderly reboot.
func Reboot(ctx context.Context) error {
	program, ok := Program("reboot")
	if !ok {
		return errors.New("cannot reboot: the host has no program named reboot")
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if out, err := command.New(ctx, program).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", program, err, strings.TrimSpace(string(out)))
	}
	return nil
}
