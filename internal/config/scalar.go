package config

import (
	"encoding/json"
	"net/netip"
	"reflect"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	logsapi "k8s.io/component-base/logs/api/v1"
)

var hugeExponent = regexp.MustCompile(`^[-+\d.]+[eE][-+]?\d{3}`)

// scalar reads text as a t, and keeps it in its canonical spelling.
func (d decoder) scalar(text string, at position, p path, t reflect.Type) *value {
	if t.Kind() == reflect.String {
		if d.trim {
			text = strings.TrimSpace(text)
		}
		return &value{at: at, scalar: text}
	}
	text = strings.TrimSpace(text)
	for _, spelling := range jsonSpellings(text, t) {
		parsed := reflect.New(t).Interface()
		if json.Unmarshal(spelling, parsed) != nil {
			continue
		}
		if canonical, err := json.Marshal(parsed); err == nil {
			return &value{at: at, scalar: json.RawMessage(canonical)}
		}
	}
	noun, fix := notation(t)
	return d.reject(at, p, quote(text)+" is not "+noun, fix)
}

// jsonSpellings returns the JSON values that text may stand for in a t.
func jsonSpellings(text string, t reflect.Type) [][]byte {
	// No real value is this long or this large, and a quantity costs time by its digits.
	const longest = 64
	switch {
	case text == "" || text == "null" || len(text) > longest || hugeExponent.MatchString(text):
		return nil
	case parsesItself(t):
		if strings.Trim(text, "0123456789") == "" {
			return [][]byte{encode(text), []byte(text)} // kubeadm prints some durations as 0
		}
		return [][]byte{encode(text)}
	case t.Kind() == reflect.Bool:
		// Kubernetes reads YAML 1.1, so its users write these too.
		switch strings.ToLower(text) {
		case "true", "yes", "on":
			text = "true"
		case "false", "no", "off":
			text = "false"
		}
	}
	return [][]byte{[]byte(text)}
}

// notation says what a t is called and how to write one.
func notation(t reflect.Type) (noun, fix string) {
	switch t {
	case reflect.TypeFor[netip.Prefix]():
		return "a CIDR", "write an address and a prefix length, such as 10.244.0.0/16"
	case reflect.TypeFor[netip.Addr]():
		return "an IP address", "write one such as 192.0.2.1"
	case reflect.TypeFor[Duration](), reflect.TypeFor[metav1.Duration](), reflect.TypeFor[logsapi.TimeOrMetaDuration]():
		return "a duration", "write a number with the unit s, m or h, such as 90s"
	case reflect.TypeFor[resource.Quantity](), reflect.TypeFor[resource.QuantityValue]():
		return "a quantity", "write one such as 100m or 512Mi"
	}
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.Bool:
		return "true or false", "write one of the two"
	case zero.CanInt(), zero.CanUint():
		return "a whole number in range", "write decimal digits, without a unit or a leading zero"
	case zero.CanFloat():
		return "a number", "write one such as 0.5"
	}
	return "a valid " + t.Name(), "see the Kubernetes reference for this key"
}
