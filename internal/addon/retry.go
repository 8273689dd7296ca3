package addon

import (
	"errors"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubetend/kubetend/internal/addon/live"
	"github.com/kubetend/kubetend/internal/addon/manifest"
	"github.com/kubetend/kubetend/internal/base/delay"
)

const (
	maxBackoff = 5 * time.Minute
	// freeRepairs is how often an object is repaired without a pause. More repairs suggest that another controller keeps changing it.
	freeRepairs = 5
	// refusalRetries is how often a refusal is retried when its cause may pass, such as a missing namespace.
	refusalRetries = 4
)

// backoff is the pause after so many failures in a row.
func backoff(failures int) time.Duration {
	return min(wait.Jitter(delay.Backoff(time.Second/2, maxBackoff, failures), 0.2), maxBackoff)
}

// errTaken is the error of an object that another add-on has too.
var errTaken = errors.New("belongs to the add-on")

// final reports whether an error is the manifest's fault. Some errors always are,
// some only if they persist, and the rest are transient.
func final(err error, failures int) bool {
	switch {
	case apierrors.IsInvalid(err), apierrors.IsBadRequest(err), apierrors.IsRequestEntityTooLargeError(err), apierrors.IsMethodNotSupported(err):
		return true
	// The server reports a field that the schema lacks with status 500.
	case strings.Contains(err.Error(), "failed to create typed patch object"):
		return true
	case apierrors.HasStatusCause(err, "NamespaceTerminating"):
		return false
	case apierrors.IsForbidden(err), apierrors.IsUnauthorized(err), apierrors.IsNotFound(err), errors.Is(err, errTaken), errors.Is(err, live.ErrNotServed):
		return failures > refusalRetries
	}
	return false
}

// tries holds the back-off of each action that has failed, by its subject.
type tries map[string]*try

type try struct {
	failures int
	next     time.Time
	finding  manifest.Finding
}

// attempt calls do, unless that has failed and its time has not come again. It returns
// the last failure, or nil.
func (t tries) attempt(about string, do func() error) []manifest.Finding {
	last := t[about]
	if last == nil {
		last = &try{}
	} else if time.Now().Before(last.next) {
		return []manifest.Finding{last.finding}
	}
	err := do()
	if err == nil {
		delete(t, about)
		return nil
	}
	last.failures++
	last.finding = manifest.Finding{About: about, Detail: err.Error(), Final: final(err, last.failures)}
	pause := backoff(last.failures)
	if !last.finding.Final {
		pause = min(pause, 30*time.Second)
	}
	last.next, t[about] = time.Now().Add(pause), last
	return []manifest.Finding{last.finding}
}
