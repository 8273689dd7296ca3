package supervisor

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/durable"
)

const (
	recordSuffix = ".json"
	// markerVariable has a different value in each run, which descendants inherit.
	markerVariable = "KUBETEND_CHILD"
)

// record is all that another daemon needs to recognise a run and to stop it.
// Later releases read it, so its fields only ever grow. It leaves out the
// environment, which may hold secrets.
type record struct {
	PID         int           `json:"pid"`
	StartTicks  uint64        `json:"startTicks"`
	BootID      string        `json:"bootID"`
	Marker      string        `json:"marker"`
	Since       time.Time     `json:"since"`
	LogOffset   int64         `json:"logOffset"`
	Ports       []int         `json:"ports,omitempty"`
	StopTimeout time.Duration `json:"stopTimeout"`
	Spare       []string      `json:"spare,omitempty"`
}

// alive reports whether the recorded PID still belongs to this run.
func (r *record) alive() bool {
	stat, err := readStat(r.PID)
	if err != nil || stat.dead || stat.startTicks != r.StartTicks {
		return false
	}
	// The environment is blank for a moment during exec, and for good in a
	// program that has set its own title. Then the start time has to do.
	env := environment(r.PID)
	return len(env) == 0 || r.marks(env)
}

func (r *record) marks(env []string) bool {
	return slices.Contains(env, markerVariable+"="+r.Marker)
}

func recordPath(dir, name string) string {
	return filepath.Join(dir, name+recordSuffix)
}

// readRecord treats a record from an earlier boot as missing, and so one that
// is damaged: it says nothing about any process.
func readRecord(dir, name string) (record, error) {
	data, err := os.ReadFile(recordPath(dir, name))
	if err != nil {
		return record{}, err
	}
	boot, err := bootID()
	if err != nil {
		return record{}, err
	}
	var rec record
	if json.Unmarshal(data, &rec) != nil || rec.BootID != boot || rec.PID <= 0 {
		return record{}, fs.ErrNotExist
	}
	return rec, nil
}

func writeRecord(dir, name string, rec record) error {
	data, err := json.Marshal(rec)
	if err != nil {
		return fmt.Errorf("encode the record: %w", err)
	}
	if err := durable.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return durable.WriteFile(recordPath(dir, name), data, 0o600)
}

func removeRecord(dir, name string) error {
	return durable.Remove(recordPath(dir, name))
}

func recordedNames(dir string) []string {
	entries, _ := os.ReadDir(dir) // Missing until the first start.
	var names []string
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), recordSuffix); ok && validName.MatchString(name) {
			names = append(names, name)
		}
	}
	return names
}

// Marked reports whether an environment is that of any child, or of a descendant of one.
func Marked(environment []string) bool {
	return slices.ContainsFunc(environment, func(v string) bool { return strings.HasPrefix(v, markerVariable+"=") })
}
