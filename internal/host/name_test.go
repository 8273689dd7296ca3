package host

import (
	"math/rand/v2"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"
)

func TestNodeName(t *testing.T) {
	for hostname, want := range map[string]string{
		"edge-01":                      "edge-01",
		"Edge_01.Example.COM.":         "edge-01.example.com",
		"-a-..-b":                      "a.b",
		"café":                         "caf",
		strings.Repeat("a", 62) + ".b": strings.Repeat("a", 62),
	} {
		if got, err := NodeName(hostname); got != want || err != nil {
			t.Errorf("NodeName(%q) = %q, %v; want %q", hostname, got, err, want)
		}
	}
	for _, hostname := range []string{"", "-._", "节点"} {
		_, err := NodeName(hostname)
		wantProblem(t, err, CodeNodeName, "host name")
	}
}

func TestEveryNodeNameIsValid(t *testing.T) {
	random, alphabet := rand.New(rand.NewPCG(1, 2)), []rune("aZ9.-_ é\x00")
	for range 2000 {
		hostname := []rune{'n'}
		for range random.IntN(100) {
			hostname = append(hostname, alphabet[random.IntN(len(alphabet))])
		}
		hostname[0], hostname[len(hostname)/2] = hostname[len(hostname)/2], hostname[0]
		name, err := NodeName(string(hostname))
		must(t, err)
		if faults := append(validation.IsDNS1123Subdomain(name), validation.IsValidLabelValue(name)...); len(faults) > 0 {
			t.Fatalf("NodeName(%q) = %q: %v", string(hostname), name, faults)
		}
	}
}
