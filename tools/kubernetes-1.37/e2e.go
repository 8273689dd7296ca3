// Package kubernetes keeps what the conformance suite needs in go.mod, which
// has no way to name a test as a tool.
package kubernetes

import _ "k8s.io/kubernetes/test/e2e" // The suite.
