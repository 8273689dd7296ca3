package distro

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubetend/kubetend/internal/base/command"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/service"
)

// Adopter is the part of a driver that takes a node over from the distribution's
// own tools, and hands it back. None of it restarts a pod.
type Adopter interface {
	// Examine reads the node, which has to be working. It changes nothing.
	Examine(context.Context, kube.Connections) (Finding, error)
	// Adopt adds what the driver needs, and saves any file that it may replace in the folder aside.
	Adopt(ctx context.Context, node Node, api *kube.Connection, aside string) error
	// Disown undoes as much of Adopt as the distribution's tools need.
	Disown(aside string) error
	// Release writes what the main process needs to run without kubetend. It returns
	// how to run it, and the files of settings that may name kubetend's folder.
	Release(Node) (_ service.Stock, settings []string, _ error)
}

// Finding is a node that kubetend did not make.
type Finding struct {
	// Config is the config that leaves the node unchanged.
	Config    config.Config
	Addresses []netip.Addr
	Access    kube.Access
	Keys      Keys
	// Replicated means that the data is in etcd.
	Replicated bool
	// OwnAddressing means that Kubernetes has not been told the pods' networks.
	OwnAddressing bool
	// Programs has the paths of the host's programs that match the node's version, by name.
	Programs map[string]string
	Service  service.Stock
	// Losses are customisations that no config can express. They are lost when the files are next written.
	Losses []string
	Notes  []string
}

// CodeUnadoptable is the problem of a node that kubetend could not keep as it is.
const CodeUnadoptable problem.Code = "cannot-adopt"

// Unadoptable returns a problem with CodeUnadoptable.
func Unadoptable(why, remedy string) *problem.Problem {
	return &problem.Problem{Code: CodeUnadoptable, Severity: problem.Error, Message: "the node cannot be adopted: " + why, Remedy: remedy}
}

// NodeAddresses returns a Node's internal IP addresses.
func NodeAddresses(node *corev1.Node) (addresses []netip.Addr) {
	for _, a := range node.Status.Addresses {
		if address, err := netip.ParseAddr(a.Address); err == nil && a.Type == corev1.NodeInternalIP {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// AskProgram finds and runs a program of the host. It returns the words of the output, or none on failure.
func AskProgram(ctx context.Context, name string, args ...string) (path string, words []string) {
	path, found := host.Program(name)
	if !found {
		return "", nil
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	out, err := command.New(ctx, path, args...).Output()
	if err != nil {
		return path, nil
	}
	return path, strings.Fields(string(out))
}

// HostProgram returns a program's path if it reports the version with those arguments, and else "".
func HostProgram(ctx context.Context, name, version string, args ...string) string {
	if path, words := AskProgram(ctx, name, args...); slices.Contains(words, version) {
		return path
	}
	return ""
}

// Flags parses a command line into each flag's values. A flag without a value gets "true".
func Flags(words []string) map[string][]string {
	flags := map[string][]string{}
	for i := 0; i < len(words); i++ {
		word := words[i]
		if !strings.HasPrefix(word, "-") {
			continue
		}
		name, value, joined := strings.Cut(strings.TrimLeft(word, "-"), "=")
		if !joined {
			// k3s passes flags on to its components as values.
			if value = "true"; i+1 < len(words) && (!strings.HasPrefix(words[i+1], "-") || strings.HasSuffix(name, "-arg")) {
				i++
				value = words[i]
			}
		}
		flags[name] = append(flags[name], value)
	}
	return flags
}

// Addresses reads a list of addresses with commas between them. It skips what is none.
func Addresses(list string) (addresses []netip.Addr) {
	for text := range strings.SplitSeq(list, ",") {
		if address, err := netip.ParseAddr(text); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// Prefixes reads a list of networks with commas between them.
func Prefixes(list string) (prefixes []netip.Prefix, err error) {
	for text := range strings.SplitSeq(list, ",") {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
		if err != nil {
			return nil, err
		}
		prefixes = append(prefixes, prefix.Masked())
	}
	return prefixes, nil
}
