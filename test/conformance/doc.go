// Package conformance runs Kubernetes's own conformance specs on a lab. See docs/conformance.md.
package conformance
