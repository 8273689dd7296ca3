package service

import (
	"os/exec"
	"path/filepath"
	"testing"
)

func TestAnEnvFileKeepsText(t *testing.T) {
	const value = "a \"b\" $HOME `id` \\n 'c'"
	path := filepath.Join(t.TempDir(), "env")
	check(t, WriteEnvFile(path, []string{"A=" + value}, 0o600))
	if got, err := exec.Command("sh", "-c", `. "$0"; printf %s "$A"`, path).Output(); err != nil || string(got) != value {
		t.Errorf("got %q and %v", got, err)
	}
}
