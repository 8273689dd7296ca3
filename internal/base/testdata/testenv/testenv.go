// Package testenv is for tests that need something of the machine that they run on.
package testenv

import (
	"os"
	"testing"
)

// Required names the variable that turns a skip into a failure, unless it is empty or 0.
const Required = "KUBETEND_LAB_REQUIRED"

// Skipf ends a test that lacks root, a program or a file.
func Skipf(t testing.TB, format string, args ...any) {
	t.Helper()
	if value := os.Getenv(Required); value != "" && value != "0" {
		t.Fatalf("cannot skip, as "+Required+" is set: "+format, args...)
	}
	t.Skipf(format, args...)
}
