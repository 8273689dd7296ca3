package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"sort"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// parse returns the documents of a file that are not blank. After a syntax
// error it returns those before the error, and false.
func (r *report) parse(file string, data []byte) ([]*yaml.Node, bool) {
	if len(data) > maxSize {
		r.keep(tooLarge(file), nil)
		return nil, false
	}
	text := decodeText(data)
	if strings.TrimSpace(text) == "" {
		r.add(position{file, 1, 0}, nil, "the file is empty, as a half-written one would be", "write it again, or remove it")
		return nil, false
	}
	if line := firstBinary(text); line > 0 {
		r.add(position{file, line, 0}, nil, "this line holds bytes that are not text: the file is "+notText, "save the file as UTF-8")
		return nil, false
	}
	if json.Valid([]byte(text)) {
		text = jsonAsYAML(text)
	}

	docs, err := parseYAML(text)
	if err != nil && idleTabs.MatchString(text) {
		// YAML allows tabs on a blank or comment line, though the parser does not.
		text = idleTabs.ReplaceAllString(text, "$1")
		docs, err = parseYAML(text)
	}
	if err == nil {
		return docs, true
	}
	if strings.Contains(err.Error(), "exceeded max depth") {
		r.keep(tooDeep(position{file: file}), nil)
		return nil, false
	}
	lines := strings.SplitAfter(text, "\n")
	at := position{file, faultyLine(lines, err), 0}
	if indent := indentation.FindString(lines[at.line-1]); strings.Contains(indent, "\t") {
		at.column = strings.Index(indent, "\t") + 1
		r.add(at, nil, "a tab indents this line", "indent with spaces, here and on any later line")
		// Replace the tabs with spaces, so that the file's other faults can be reported too.
		docs, _ = parseYAML(indentation.ReplaceAllStringFunc(text, strings.NewReplacer("\t", "  ").Replace))
		return docs, false
	}
	message, fix := explainSyntax(err, strings.TrimLeft(lines[at.line-1], " "))
	r.add(at, nil, message, fix)
	return docs, false
}

var (
	indentation  = regexp.MustCompile(`(?m)^[ \t]*`)
	idleTabs     = regexp.MustCompile(`(?m)^ *\t[ \t]*(#|$)`)
	jsonString   = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
	parserPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)
)

func parseYAML(text string) ([]*yaml.Node, error) {
	var docs []*yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return docs, nil
		} else if err != nil {
			return docs, err
		}
		if len(doc.Content) > 0 && !isNull(doc.Content[0]) {
			docs = append(docs, doc.Content[0])
		}
	}
}

// jsonAsYAML rewrites, keeping the line numbers, the JSON that the YAML parser
// rejects: tabs, \/ and surrogate pairs.
func jsonAsYAML(text string) string {
	return jsonString.ReplaceAllStringFunc(strings.ReplaceAll(text, "\t", " "), func(literal string) string {
		var s string
		if json.Unmarshal([]byte(literal), &s) != nil {
			return literal
		}
		return strconv.Quote(s)
	})
}

// faultyLine returns the first line by which the parser fails with err. The
// parser itself names the start of the enclosing block, or no line at all.
func faultyLine(lines []string, err error) int {
	return 1 + sort.Search(len(lines)-1, func(i int) bool {
		_, got := parseYAML(strings.Join(lines[:i+1], ""))
		return got != nil && got.Error() == err.Error()
	})
}

func explainSyntax(err error, line string) (message, fix string) {
	problem := parserPrefix.ReplaceAllString(err.Error(), "")
	has := func(part string) bool { return strings.Contains(problem, part) }
	switch {
	case strings.Contains(line, "\u00a0"):
		return "this line holds a no-break space", "replace it with an ordinary one"
	case strings.HasPrefix(line, "```"):
		return "this line is a Markdown fence", "remove it"
	case strings.HasPrefix(line, "//"):
		return "// does not start a comment", "use #"
	case has("unknown anchor"):
		// The parser quotes the name, which may be a password that starts with *.
		return "this alias has no anchor", "define the anchor above it, or quote a value that starts with *"
	case has("end of stream"), has("document indicator"):
		return "a quote is never closed", "close it"
	case has("expected ','"):
		fix = "add the missing comma or closing bracket"
	case has("expected key"), has("expected '-'"):
		fix = "indent the line like its neighbours, and quote a value as a whole or not at all"
	case has("expected ':'"), has("mapping values"):
		fix = `write "key: value" with a space, indent it like its neighbours, and quote a value that holds ": "`
	case has("escape"), has("hexdecimal"):
		fix = "use single quotes around text with a backslash"
	default:
		fix = "quote a value that starts with punctuation, and close every bracket"
	}
	return "not valid YAML: " + problem, fix
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

func tooDeep(at position) Fault {
	return at.fault(fmt.Sprintf("nested deeper than the limit of %d levels", maxDepth),
		"look for runaway brackets, or an alias inside its own anchor")
}

// budget measures a config as it would be with its aliases expanded. The parser
// leaves them unexpanded, so a bomb costs nothing until it is walked.
type budget struct {
	values, bytes int
}

func (b *budget) spent() bool { return b.values > maxValues || b.bytes > maxSize }

// spend walks n until it passes a limit, and then returns the fault.
func (b *budget) spend(file string, n *yaml.Node, depth int) (Fault, bool) {
	at := position{file, n.Line, n.Column}
	b.values++
	b.bytes += len(n.Value)
	switch {
	case depth > maxDepth:
		return tooDeep(at), false
	case b.spent():
		message := fmt.Sprintf("with drop-ins and aliases, the config outgrows the limit of %d values or 1 MiB", maxValues)
		return at.fault(message, "look for aliases that repeat other aliases"), false
	case n.Alias != nil:
		return b.spend(file, n.Alias, depth+1)
	}
	for _, child := range n.Content {
		if fault, ok := b.spend(file, child, depth+1); !ok {
			return fault, false
		}
	}
	return Fault{}, true
}
