package scrub

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

const (
	// secretValue is in quotes, in quotes that a log has escaped, or bare.
	secretValue = `(?:"((?:[^"\\]|\\.)*)|'([^']*)|\\+"(.*?)(?:\\+"|$)|([^\s"'\\{\[][^\s"']*))`
	// keyLine is a little less than the length of a line of PEM.
	keyLine = 60
)

// span is a part of a text.
type span struct{ from, to int }

// shapes are patterns whose groups match secrets. Where it can, each begins with
// literal text: a search for that is many times as fast as one for a pattern.
type shapes struct {
	// exact are for a line as it is, and folded for one in lower case.
	exact, folded               []*regexp.Regexp
	name, privateKey, bootstrap *regexp.Regexp
}

// newShapes compiles the patterns, which only a command that scrubs should pay for.
func newShapes() shapes {
	// These are how the name of a secret ends. That of its file, as in tokenFile, ends otherwise.
	names := []string{`pass(?:wd|word|phrase)`, `secret`, `token`, `credentials?`, `"auth`}
	for _, kind := range []string{"access", "api", "client", "encryption", "private", "secret"} {
		names = append(names, kind+`[-_]?key(?:[-_]?(?:id|data))?`)
	}
	anyName := `(?:` + strings.Join(names, "|") + `)`
	s := shapes{
		name:       regexp.MustCompile(`(?i)` + anyName + `$`),
		privateKey: regexp.MustCompile(`-----BEGIN [A-Z ]*PRIVATE KEY-----((?s:.*?))-----END `),
		bootstrap:  regexp.MustCompile(`^[a-z0-9]{6}\.[a-z0-9]{16}$`),
		exact: []*regexp.Regexp{
			regexp.MustCompile(`kubetend\d+\.([\w-]{20,}(?:\.[0-9a-f]{8})?)`), // a join token
			regexp.MustCompile(`K10[0-9a-f]*::(?:\w+:)?([^\s"']+)`),           // a token of k3s
			regexp.MustCompile(`(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)`),           // a JWT
			regexp.MustCompile(`(A[KS]IA[A-Z0-9]{16})\b`),                     // an access key of AWS
			regexp.MustCompile(`Basic[ \t]+([\w+/=-]{8,})`),
			regexp.MustCompile(`://([^\s/"]+)@`),
		},
		folded: []*regexp.Regexp{
			regexp.MustCompile(`^[ \t-]*[\w-]*` + anyName + `:[ \t]+([^\s"'{\[].*)`), // YAML, whose bare values may have spaces
			regexp.MustCompile(`--[\w-]*` + anyName + `[ \t]+` + secretValue),
			regexp.MustCompile(`bearer[ \t]+([\w.~+/=-]{8,})`),
			regexp.MustCompile(`sig(?:nature)?=([^\s&"']+)`), // of a signed URL
			regexp.MustCompile(`age-secret-key-(\w+)`),
		},
	}
	for _, name := range names {
		s.folded = append(s.folded, regexp.MustCompile(name+`\\*["']?[ \t]*[:=][ \t]*`+secretValue))
	}
	return s
}

// IsSecretName reports whether a key's name says that its value is a secret.
func (s shapes) IsSecretName(name string) bool { return s.name.MatchString(name) }

func (s shapes) find(text string) []span {
	return slices.Concat(groups(s.privateKey, text, 0), inLines(s.exact, text), inLines(s.folded, fold(text)), s.bootstrapSecrets(text), encodedRuns(text))
}

// fold keeps each byte in its place, which strings.ToLower does not.
func fold(text string) string {
	folded := []byte(text)
	for i, c := range folded {
		if 'A' <= c && c <= 'Z' {
			folded[i] += 'a' - 'A'
		}
	}
	return string(folded)
}

func inLines(patterns []*regexp.Regexp, text string) (found []span) {
	offset := 0
	for line := range strings.Lines(text) {
		for _, pattern := range patterns {
			if prefix, _ := pattern.LiteralPrefix(); strings.Contains(line, prefix) {
				found = append(found, groups(pattern, strings.TrimRight(line, "\r\n"), offset)...)
			}
		}
		offset += len(line)
	}
	return found
}

// bootstrapSecrets finds the second halves of bootstrap tokens. The first is a public ID.
func (s shapes) bootstrapSecrets(text string) (found []span) {
	const id, secret = 6, 16
	for dot := id; dot+secret < len(text); dot++ {
		if end := dot + 1 + secret; text[dot] == '.' && (end == len(text) || !isAlphanumeric(text[end])) && s.bootstrap.MatchString(text[dot-id:end]) {
			found = append(found, span{dot + 1, end})
		}
	}
	return found
}

func groups(pattern *regexp.Regexp, text string, offset int) (found []span) {
	for _, match := range pattern.FindAllStringSubmatchIndex(text, -1) {
		for at := range slices.Chunk(match[2:], 2) {
			if at[0] < at[1] && !isSwitch(text[at[0]:at[1]]) {
				found = append(found, span{offset + at[0], offset + at[1]})
			}
		}
	}
	return found
}

// isSwitch tells the value of a flag such as --use-service-account-credentials.
func isSwitch(value string) bool { return value == "true" || value == "false" || value == "null" }

// encodedRuns finds long runs of base64: a key in a kubeconfig, or lines of one
// whose beginning has been cut off. Digests and paths are in one case.
func encodedRuns(text string) (found []span) {
	from := 0
	for i := range len(text) + 1 {
		if i < len(text) && (isAlphanumeric(text[i]) || text[i] == '+' || text[i] == '/') {
			continue
		}
		if run := text[from:i]; len(run) >= keyLine && strings.ContainsFunc(run, unicode.IsUpper) && strings.ContainsFunc(run, unicode.IsLower) {
			found = append(found, span{from, i})
		}
		from = i + 1
	}
	return found
}

func isAlphanumeric(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
}
