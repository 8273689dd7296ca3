// Package e2e holds scenarios that run the real kubetend on lab hosts and judge
// it from outside. Those tagged lab run in 'make test', and those also tagged
// e2e in 'make e2e', in the parts that parts.txt lists.
package e2e
