//go:build lab

package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
)

// The helpers in this file are for scenarios in which a node repairs itself.

type repairEvent struct {
	Type, Repair, Message string
	Time                  time.Time
}

// repairs lists the repairs of one name that the daemon has made. It is for waits,
// as it lists none while the events cannot be read.
func (h host) repairs(name string) []repairEvent {
	h.t.Helper()
	return repairsIn(h.Run("kubetend", "events", "-o", "json").Stdout, name)
}

// mustListRepairs is repairs for a check that an empty list would pass.
func (h host) mustListRepairs(name string) []repairEvent {
	h.t.Helper()
	return repairsIn(h.Must("kubetend", "events", "-o", "json"), name)
}

func repairsIn(events, name string) (made []repairEvent) {
	for line := range strings.Lines(events) {
		var e repairEvent
		if json.Unmarshal([]byte(line), &e) == nil && e.Type == "repaired" && e.Repair == name {
			made = append(made, e)
		}
	}
	return made
}

// heals brings about a fault, and waits for a repair whose event has the texts, and for the node to be ready.
func (h host) heals(name string, fault func(), texts ...string) {
	h.t.Helper()
	began := time.Now()
	fault()
	h.eventually("the repair "+name, func() error {
		made := slices.DeleteFunc(h.repairs(name), func(e repairEvent) bool { return e.Time.Before(began) })
		for _, text := range append(texts, "found: ", "done: ") {
			if !strings.Contains(fmt.Sprint(made), text) {
				return fmt.Errorf("none has %q: %v", text, made)
			}
		}
		return nil
	})
	h.awaitReady()
}

// script returns a fault that a shell brings about.
func (h host) script(text string) func() { return func() { h.t.Helper(); h.sh(text) } }

func (h host) awaitNoProblem(code string) {
	h.t.Helper()
	h.awaitStatus("the end of "+code, func(s status) bool {
		// Without a daemon, the status lacks the problems that only the daemon finds.
		return !slices.Contains(s.codes(), code) && !slices.Contains(s.codes(), "daemon-down")
	})
}

func repairsItself(h host) {
	const manifest = "/etc/kubernetes/manifests/kube-scheduler.yaml"
	h.want(h.Run("kubetend", "certs"), 0, "apiserver.crt", "same", "scheduler.conf", "kubelet-client-current.pem")
	if !h.changed("maintenance", "on") || h.changed("maintenance", "on") {
		h.t.Error("only the first 'maintenance on' is a change")
	}
	h.sh("rm " + manifest)
	h.await("maintenance is on.", "sh", "-c", "kubetend status | grep -A3 files-damaged || true")
	h.want(h.Run("test", "-e", manifest), 1)
	h.heals("files", func() { h.Must("kubetend", "maintenance", "off") }, manifest)
}
