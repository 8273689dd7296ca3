package cli

import (
	"errors"
	"slices"

	"github.com/kubetend/kubetend/internal/base/problem"
)

// The exit statuses.
const (
	exitOK       = 0
	exitFailed   = 1
	exitUsage    = 2
	exitNotReady = 3
)

// errShown stands for a failure that the command's output has explained.
var errShown = errors.New("see above")

// usageError marks bad usage or a bad config.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// notReadyError marks a node that is not ready, or not yet.
type notReadyError struct{ error }

func (e notReadyError) Unwrap() error { return e.error }

func exitStatus(err error) int {
	switch {
	case errors.As(err, new(usageError)):
		return exitUsage
	case errors.As(err, new(notReadyError)):
		return exitNotReady
	default:
		return exitFailed
	}
}

// asUsage marks err as bad usage if it is a problem with one of the codes.
func asUsage(err error, codes ...problem.Code) error {
	if p, ok := errors.AsType[*problem.Problem](err); ok && slices.Contains(codes, p.Code) {
		return usageError{err}
	}
	return err
}
