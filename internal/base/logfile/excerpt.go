package logfile

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

const (
	excerptLines = 5
	maxLineBytes = 1000
	// recentLines is how near the end an ordinary error must be to count as a cause.
	recentLines = 20
)

var (
	// criPrefix is what a container runtime puts before each line of a container's log.
	criPrefix = regexp.MustCompile(`^\d{4}-\d\d-\d\dT\S+ std(out|err) [FP]( |$)`)
	// fatalLine is a program's last word, in the formats of the Go runtime, the
	// flag packages, cobra, klog, zap, logrus and containerd.
	fatalLine = regexp.MustCompile(`^(panic: |fatal error: |Error: |error: |containerd: |F\d{4} \d\d:` +
		`|flag provided but not defined|flag needs an argument|unknown (shorthand )?flag|invalid (boolean )?(value|argument) )` +
		`|"command failed"|"level":"(fatal|panic)"|\blevel=(fatal|panic)\b`)
	errorLine = regexp.MustCompile(`^E\d{4} \d\d:|"level":"error"|\blevel=(error|ERROR)\b`)
)

// Excerpt picks from a dead program's output the few lines that best explain
// its death: fatal messages wherever they are, else errors near the end, else
// the last lines. The result has at most five lines of about 1000 bytes, and no
// control characters.
func Excerpt(text string) string {
	var lines []string
	for line := range strings.Lines(text) {
		line = criPrefix.ReplaceAllString(strings.TrimRightFunc(line, unicode.IsSpace), "")
		if line != "" {
			lines = append(lines, line)
		}
	}
	picked := matching(lines, fatalLine)
	if len(picked) == 0 {
		picked = recentErrors(lines)
	}
	if len(picked) == 0 {
		picked = lines
	}
	picked = last(slices.Compact(picked), excerptLines)
	for i, line := range picked {
		picked[i] = printable(line)
	}
	return strings.Join(picked, "\n")
}

// recentErrors includes the very last line, which may give the cause in no known format.
func recentErrors(lines []string) []string {
	errs := matching(last(lines, recentLines), errorLine)
	if len(errs) == 0 {
		return nil
	}
	return append(errs, lines[len(lines)-1])
}

func matching(lines []string, pattern *regexp.Regexp) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return !pattern.MatchString(line) })
}

func last(lines []string, n int) []string {
	return lines[max(0, len(lines)-n):]
}

// printable shortens a line in the middle, because wrapped errors end with their cause.
func printable(line string) string {
	if len(line) > maxLineBytes {
		line = line[:maxLineBytes/2] + " ... " + line[len(line)-maxLineBytes/2:]
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, strings.ToValidUTF8(line, "?"))
}
