package aside

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/kubetend/kubetend/internal/base/layout"
)

func TestAnEntryMayLieOnSeveralDisks(t *testing.T) {
	const name = "20270101-120000-reset"
	disks := []string{t.TempDir(), t.TempDir()}
	for _, path := range []string{filepath.Join(disks[0], name, "member"), filepath.Join(disks[1], name), filepath.Join(disks[1], "mine")} {
		if err := os.MkdirAll(path, 0o700); err != nil {
			t.Fatal(err)
		}
	}
	list := List(disks...)
	if len(list) != 1 || list[0].Reason != "reset" || len(list[0].Paths) != 2 || !list[0].Holds("member") {
		t.Fatalf("got %+v", list)
	}
	if err := list[0].Delete(); err != nil || List(disks...) != nil {
		t.Errorf("after the deletion: %v, %v", List(disks...), err)
	}
	if _, err := os.Stat(filepath.Join(disks[1], "mine")); err != nil {
		t.Error(err)
	}
}

func TestOnlyOldRepairsExpire(t *testing.T) {
	var list []Entry
	for i, reason := range slices.Concat([]string{"reset", "restore", "join", "recover-quorum"}, slices.Repeat([]string{"repair"}, keptRepairs+2)) {
		path := layout.Aside(time.Unix(int64(i), 0), reason)
		list = append(list, Entry{Name: filepath.Base(path), Reason: reason, Paths: []string{path}})
	}
	list[4].Paths = append(list[4].Paths, "/longhorn/replicas")
	if expired := Expired(list); len(expired) != 1 || expired[0].Name != list[5].Name {
		t.Errorf("got %+v", expired)
	}
}
