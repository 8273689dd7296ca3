// Package scrub takes secrets out of free text: the values that it has been
// told, and whatever has the shape of one.
package scrub

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	// Hidden stands in for a secret.
	Hidden = "(hidden)"
	// shortest keeps a value that any text has by chance from blanking it out.
	shortest = 4
)

// Scrubber may be used by many at once, after the last call of Add or Learn.
type Scrubber struct {
	shapes
	known      map[string]bool
	jsonString *regexp.Regexp
}

// New returns a scrubber that knows no values yet.
func New() *Scrubber {
	return &Scrubber{shapes: newShapes(), known: map[string]bool{}, jsonString: regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)}
}

// Add makes a secret known, with the secrets within it, such as a URL's password.
func (s *Scrubber) Add(secret string) {
	secret = strings.TrimSpace(secret)
	s.remember(secret)
	if u, err := url.Parse(secret); err == nil {
		password, _ := u.User.Password()
		s.remember(password)
	}
	for line := range strings.Lines(secret) {
		// A file may have one on each line.
		if line = strings.TrimSpace(line); len(line) >= 4*shortest && !strings.ContainsAny(line, " :") {
			s.remember(line)
		}
	}
	s.Learn(secret)
}

// Learn makes known what has the shape of a secret in a text that is not one as a whole.
func (s *Scrubber) Learn(text string) {
	for _, at := range s.find(text) {
		value := text[at.from:at.to]
		s.remember(strings.TrimRight(value, ",;)]}"))
		if unquoted, err := strconv.Unquote(`"` + value + `"`); err == nil {
			s.remember(unquoted)
		}
	}
}

// remember adds a value in each spelling that a log may give it.
func (s *Scrubber) remember(value string) {
	if len(value) < shortest || isSwitch(value) {
		return
	}
	inside := func(quoted string) string { return quoted[1 : len(quoted)-1] }
	quoted := inside(strconv.Quote(value))
	for _, spelling := range []string{
		value, quoted, inside(strconv.Quote(quoted)), inside(string(quote(value))),
		url.QueryEscape(value), url.User(value).String(), base64.RawStdEncoding.EncodeToString([]byte(value)),
	} {
		s.known[spelling] = true
	}
}

// Text returns text with each secret replaced by [Hidden].
func (s *Scrubber) Text(text string) string {
	// All are found before any is replaced, or one within another would hide the shape of that.
	found := s.find(text)
	for value := range s.known {
		for from := 0; ; from++ {
			i := strings.Index(text[from:], value)
			if i < 0 {
				break
			}
			from += i
			found = append(found, span{from, from + len(value)})
		}
	}
	slices.SortFunc(found, func(a, b span) int { return cmp.Compare(a.from, b.from) })
	var b strings.Builder
	done := 0
	for _, at := range found {
		if at.from >= done {
			b.WriteString(text[done:at.from] + Hidden)
		}
		done = max(done, at.to)
	}
	return b.String() + text[done:]
}

// JSON scrubs each string of a JSON text by itself, so that the result is JSON too.
func (s *Scrubber) JSON(data []byte) []byte {
	return s.jsonString.ReplaceAllFunc(data, func(literal []byte) []byte {
		var text string
		if json.Unmarshal(literal, &text) != nil {
			return quote(Hidden)
		}
		if clean := s.Text(text); clean != text {
			return quote(clean)
		}
		return literal
	})
}

func quote(text string) []byte {
	data, _ := json.Marshal(text) // A string always has a JSON form.
	return data
}
