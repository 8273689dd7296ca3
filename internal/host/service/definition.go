package service

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"
)

var (
	//go:embed kubetend.service
	unitText string
	//go:embed kubetend.openrc
	scriptText string
)

// plainPath has nothing that systemd or a shell would split, unquote or expand.
var plainPath = regexp.MustCompile(`^/[\w/.+-]+$`)

// UnitFile returns the systemd unit for the program at that path.
func UnitFile(executable string) ([]byte, error) { return define(unitText, executable) }

// OpenRCScript returns the OpenRC script for the program at that path.
func OpenRCScript(executable string) ([]byte, error) { return define(scriptText, executable) }

func define(text, executable string) ([]byte, error) {
	if !plainPath.MatchString(executable) {
		return nil, fmt.Errorf("the path %q is relative or has characters that are special to an init system", executable)
	}
	return []byte(strings.ReplaceAll(text, "/usr/bin/kubetend", executable)), nil
}

// foreign reports whether someone else put a file at path: kubetend's own begin
// with header. An empty file counts as damage.
func foreign(path, header string) (bool, error) {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil || !info.Mode().IsRegular() {
		return true, err
	}
	data, err := os.ReadFile(path)
	return len(data) > 0 && !bytes.HasPrefix(data, []byte(header)), err
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
