package cgroup

import (
	"slices"
	"testing"
)

func TestParse(t *testing.T) {
	got := parse("3:name=systemd:/user.slice\n2:cpu,cpuacct:/a:b\n0::/\n")
	want := []Hierarchy{
		{Dir: "/sys/fs/cgroup/systemd", Controllers: "name=systemd", Parent: "/user.slice"},
		{Dir: "/sys/fs/cgroup/cpu,cpuacct", Controllers: "cpu,cpuacct", Parent: "/a:b"},
		{Dir: "/sys/fs/cgroup/unified", Parent: "/"},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
