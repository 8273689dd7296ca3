package distro

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/host"
)

func TestAReservationFitsItsHost(t *testing.T) {
	const gibibyte = 1 << 30
	for want, r := range map[string]Reservation{
		"cpu=100m,memory=128Mi,pid=1000 nodefs.available<409Mi":    Reserve(facts(gibibyte/2, gibibyte/2, 32768), 8*gibibyte, 0, false),
		"cpu=350m,memory=1024Mi,pid=1000 nodefs.available<1024Mi":  Reserve(facts(2*gibibyte, 2*gibibyte, 32768), 32*gibibyte, 0, true),
		"cpu=100m,memory=1024Mi,pid=1000 nodefs.available<1024Mi":  Reserve(facts(512*gibibyte, 512*gibibyte, 32768), 4096*gibibyte, 0, false),
		"cpu=100m,memory=4480Mi,pid=31268 nodefs.available<1024Mi": Reserve(facts(8*gibibyte, 4*gibibyte, 2000), 32*gibibyte, 0, false),
	} {
		flags := r.Flags("")
		if got := flags["kube-reserved"] + " " + strings.Split(flags["eviction-hard"], ",")[1]; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func facts(memory, limit, pids uint64) host.Facts {
	return host.Facts{Memory: memory, MemoryLimit: limit, PIDs: host.Capacity{Machine: 32768, Host: pids}}
}

func TestTheOperatorsValuesWin(t *testing.T) {
	r := Reserve(facts(4<<30, 4<<30, 32768), 32<<30, 32<<30, false)
	for own, left := range map[string][]string{
		`{"kubeReserved":{"cpu":"1"}}`:           {"kube-reserved"},
		"map[system-reserved:memory=1Gi]":        {"kube-reserved"},
		`{"evictionHard":{},"podPidsLimit":100}`: {"eviction-hard", "eviction-minimum-reclaim", "pod-max-pids"},
		`{"reservedMemory":[]}`:                  {"eviction-hard", "kube-reserved"},
	} {
		want := r.Flags("")
		maps.DeleteFunc(want, func(flag, _ string) bool { return slices.Contains(left, flag) })
		if got := r.Flags(own); !maps.Equal(got, want) || len(got) != 5-len(left) {
			t.Errorf("with %s: got %v", own, got)
		}
	}
}
