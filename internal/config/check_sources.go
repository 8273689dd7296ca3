package config

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

var (
	sha256Hex    = regexp.MustCompile(`^[0-9a-f]{64}$`)
	noProxyEntry = regexp.MustCompile(`^[A-Za-z0-9*._:/\[\]-]+$`)
)

// checkSources checks where images and programs come from, and reads the secret
// files for it. No fault here quotes a URL, which may hold a password.
func (d *draft) checkSources(n *Node) {
	for host, registry := range n.Registries {
		p := path{"registries", host}
		if u, err := url.Parse("//" + host); err != nil || u.Host != host || !hasHost(u) || host != strings.ToLower(host) {
			v, _ := d.root.nearest(p)
			d.add(v.at, p[:1], "this key is not a registry's host", "write one such as docker.io or registry.example.com:5000, in lower case and without a scheme or a path")
			continue
		}
		d.checkAccess(p, &registry.Access)
		for i := range registry.Mirrors {
			mirror, p := &registry.Mirrors[i], p.key("mirrors").index(i)
			d.checkServerURL(p.key("url"), mirror.URL, "use the keys username and password")
			d.checkAccess(p, &mirror.Access)
		}
		n.Registries[host] = registry
	}
	d.checkProxy(&n.Proxy)
	d.checkArtifacts(n.Artifacts)
}

func (d *draft) checkAccess(p path, a *Access) {
	hasPassword := a.Password != "" || a.PasswordFile != ""
	switch {
	case hasPassword && a.Username == "":
		d.fault(p.key("username"), "is missing", "add the user whose password this is")
	case !hasPassword && a.Username != "" && !d.reported(p.key("passwordFile")):
		d.fault(p.key("password"), "is missing", "add password or passwordFile")
	case strings.Contains(a.Username, ":") || strings.ContainsFunc(a.Username, unicode.IsControl):
		d.fault(p.key("username"), "holds a colon or a control character", "give the user's name alone")
	}
	d.readSecret(p, "password", &a.Password, a.PasswordFile)
	if a.CAFile != "" {
		d.checkPath(p.key("caFile"), a.CAFile)
	}
}

// readSecret fills the secret under parent.key from its file, if one is named,
// and returns the key that the secret came from.
func (d *draft) readSecret(parent path, key string, secret *Secret, file string) path {
	if file == "" {
		return parent.key(key)
	}
	p := parent.key(key + "File")
	if *secret != "" {
		d.fault(p, key+" is given as well", "keep one of them; in a drop-in, set the other to null")
		return parent.key(key)
	}
	if !d.checkPath(p, file) {
		return p
	}
	data, err := ReadFile(file)
	text := strings.TrimSpace(decodeText(data))
	switch {
	case err != nil:
		fault := readFault(file, err)
		d.fault(p, quote(file)+": "+fault.Message, fault.Fix)
	case text == "":
		d.fault(p, quote(file)+" is empty", "write the secret into it")
	case firstBinary(text) > 0:
		d.fault(p, quote(file)+" is not text: it is "+notText, "save it as UTF-8")
	default:
		*secret = Secret(text)
	}
	return p
}

func (d *draft) checkProxy(proxy *Proxy) {
	check := func(key string, secret *Secret, file string) {
		p := d.readSecret(path{"proxy"}, key, secret, file)
		if _, ok := parseURL(string(*secret), "http", "https", "socks5"); !ok && *secret != "" {
			d.fault(p, "not a proxy's URL", "write one such as http://proxy.example.com:3128, and percent-encode any punctuation in a password")
		}
	}
	check("http", &proxy.HTTP, proxy.HTTPFile)
	check("https", &proxy.HTTPS, proxy.HTTPSFile)
	if a := proxy.Anchor; a.IsValid() && (!a.Is4() || !a.IsLinkLocalUnicast()) {
		d.fault(keys("proxy.anchor"), "not a link-local IPv4 address", "write one such as 169.254.100.1")
	}
	for i, entry := range proxy.NoProxy {
		if !noProxyEntry.MatchString(entry) || strings.Contains(entry, "://") {
			d.fault(keys("proxy.noProxy").index(i), "not a host, a domain or a CIDR", "give one in each item, such as .example.com or 192.0.2.0/24")
		}
	}
}

func (d *draft) checkArtifacts(a Artifacts) {
	if a.Bundle != "" {
		d.checkPath(keys("artifacts.bundle"), a.Bundle)
	}
	if a.Mirror != "" {
		d.checkServerURL(keys("artifacts.mirror"), a.Mirror, "use a mirror that needs none")
	}
	for name, digest := range a.Digests {
		digest = strings.TrimPrefix(strings.ToLower(strings.TrimSpace(digest)), "sha256:")
		if !sha256Hex.MatchString(digest) {
			d.fault(keys("artifacts.digests").key(name), "not a SHA-256 digest", "write the 64 hex digits that sha256sum prints")
		}
		a.Digests[name] = digest
	}
}

func (d *draft) checkServerURL(p path, text, credentialsFix string) {
	switch u, ok := parseURL(text, "http", "https"); {
	case !ok:
		d.fault(p, "not an http or https URL", "write one such as https://mirror.example.com, without a query")
	case u.User != nil:
		d.fault(p, "holds credentials, which would show in logs", credentialsFix)
	}
}

func parseURL(text string, schemes ...string) (*url.URL, bool) {
	u, err := url.Parse(text)
	return u, err == nil && slices.Contains(schemes, u.Scheme) && hasHost(u) && !strings.ContainsAny(text, "?# ")
}

func hasHost(u *url.URL) bool {
	return isHost(strings.ToLower(u.Hostname())) && !strings.HasSuffix(u.Host, ":") && (u.Port() == "" || isPort(u.Port()))
}
