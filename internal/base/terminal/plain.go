// Package terminal writes for people: text that cannot command their terminal,
// and a list of steps that updates in place.
package terminal

import (
	"strconv"
	"strings"
	"unicode"
)

// Plain spells out the control characters of s, other than newline and tab, so
// that text from configs and logs stays text on a terminal.
func Plain(s string) string {
	var b strings.Builder
	for _, r := range s {
		if r != '\n' && r != '\t' && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// Line is Plain for text that has to stay on one line.
func Line(s string) string { return strings.NewReplacer("\n", " ", "\t", " ").Replace(Plain(s)) }
