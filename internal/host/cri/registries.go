package cri

import (
	"encoding/base64"
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/config"
)

// registry is one entry of the registries setting, with its mirrors parsed.
type registry struct {
	config.Access
	host    string
	mirrors []mirror
}

type mirror struct {
	config.Access
	url *url.URL
}

// parseRegistries returns the registries by name, each mirror of one only once.
func parseRegistries(configured map[string]config.Registry) ([]registry, error) {
	var registries []registry
	for _, host := range slices.Sorted(maps.Keys(configured)) {
		if strings.Contains(host, "/") || host == "." || !filepath.IsLocal(host) {
			return nil, fmt.Errorf("registry %q is not a host name", host)
		}
		r := registry{Access: configured[host].Access, host: host}
		for i, m := range configured[host].Mirrors {
			parsed, err := url.Parse(m.URL)
			if err != nil || parsed.Host == "" {
				// Neither the URL nor the error is quoted: they may hold a password.
				return nil, fmt.Errorf("mirror %d of registry %s has no valid URL", i+1, host)
			}
			if !slices.ContainsFunc(r.mirrors, func(seen mirror) bool { return seen.url.String() == parsed.String() }) {
				r.mirrors = append(r.mirrors, mirror{Access: m.Access, url: parsed})
			}
		}
		registries = append(registries, r)
	}
	return registries, nil
}

// server is the host that serves the registry.
func (r registry) server() string {
	if r.host == "docker.io" {
		return "registry-1.docker.io"
	}
	return r.host
}

// login is a user name and password in the form that both runtimes read.
type login struct {
	Auth string `json:"auth" toml:"auth"`
}

// logins returns the credentials by the host that may be given them.
func logins(registries []registry, hostOf func(registry) string) (map[string]login, error) {
	byHost := make(map[string]login)
	add := func(host string, access config.Access) error {
		if access.Username == "" && access.Password == "" {
			return nil
		}
		next := login{base64.StdEncoding.EncodeToString([]byte(access.Username + ":" + string(access.Password)))}
		if earlier, ok := byHost[host]; ok && earlier != next {
			return failure(CodeCredentials, "registries gives two different logins for "+host, nil,
				"The runtime keeps one login for each host. Use the same one wherever that host is named.")
		}
		byHost[host] = next
		return nil
	}
	for _, r := range registries {
		if err := add(hostOf(r), r.Access); err != nil {
			return nil, err
		}
		for _, m := range r.mirrors {
			if err := add(m.url.Host, m.Access); err != nil {
				return nil, err
			}
		}
	}
	return byHost, nil
}

func namesCA(registries map[string]config.Registry) bool {
	for _, r := range registries {
		if r.CAFile != "" || slices.ContainsFunc(r.Mirrors, func(m config.Mirror) bool { return m.CAFile != "" }) {
			return true
		}
	}
	return false
}
