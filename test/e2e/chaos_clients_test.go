//go:build lab && e2e

package e2e

import (
	"context"
	"strconv"
	"strings"
	"time"
)

// This file judges a chaos run by a workload: on each node, a client fetches a page from a Service, by its name.

const clients = `kubectl apply -f - <<'EOF'
{apiVersion: v1, kind: Service, metadata: {name: pages}, spec: {selector: {app: pages}, ports: [{port: 80, targetPort: 8080}]}}
EOF
kubectl apply -f - <<'EOF'
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: pages}, spec: {selector: {matchLabels: {app: pages}}, template: {metadata: {labels: {app: pages}}, spec: {
  terminationGracePeriodSeconds: 1, volumes: [{name: out, hostPath: {path: /tmp}}], containers: [{
    name: pages, image: "` + busybox + `", volumeMounts: [{name: out, mountPath: /out}], command: [sh, -c,
    "echo page >/tmp/index.html; httpd -p 8080 -h /tmp; while sleep 1; do timeout 2 wget -qO /dev/null http://pages.default.svc.cluster.local && touch /out/fetched; done"]}]}}}}
EOF`

// clientSlack is how long a client that works may go without a page, as some of its tries go to a node that has just been lost.
const clientSlack = 8 * time.Second

// lastFetch returns when the node's client last got its page, or the zero time.
func (h host) lastFetch() time.Time {
	seconds, err := strconv.ParseInt(strings.TrimSpace(h.Run("stat", "-c", "%Y", "/tmp/fetched").Stdout), 10, 64)
	if err != nil {
		return time.Time{}
	}
	return time.Unix(seconds, 0)
}

// stretch is a time in which a node said that it was ready while its client got no page.
type stretch struct {
	node       string
	began, end time.Time
}

// watchClient returns the node's stretches once ctx is done.
func (h host) watchClient(ctx context.Context) (stretches []stretch) {
	// sound is when the node last said the truth.
	sound := time.Now()
	for pace := time.Tick(2 * time.Second); ctx.Err() == nil; <-pace {
		now, fetched := time.Now(), h.lastFetch()
		if fetched.After(sound) {
			sound = fetched
		}
		if now.Sub(sound) < clientSlack {
			continue
		}
		switch last := len(stretches) - 1; {
		case h.Run("kubetend", "status").Code != 0:
			sound = time.Now()
		case last >= 0 && stretches[last].began.Equal(sound):
			stretches[last].end = now
		default:
			stretches = append(stretches, stretch{h.Name, sound, now})
		}
	}
	return stretches
}
