// Package dashboard fits panels of text onto a terminal of any size, and keeps them current.
package dashboard

import (
	"fmt"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/kubetend/kubetend/internal/base/terminal"
)

const (
	gap = "  "
	// twoColumns is the least width at which panels stand side by side.
	twoColumns = 70
)

// Tone says how much a row matters. Its words must say so too, as colour may be off.
type Tone int

// The tones, from the least urgent.
const (
	Plain Tone = iota
	Good
	Warning
	Bad
)

// Board is one screenful. Its text may come from anywhere: none of it acts on the terminal.
type Board struct {
	Header []Row
	Bands  []Band
}

// Band is panels side by side.
type Band struct {
	// Weight is its share of the lines, when there are too few for all. It is at least 1.
	Weight int
	Panels []Panel
}

// Panel is a list, of which the first rows are shown if not all fit.
type Panel struct {
	Title string
	// Summary speaks for all rows, shown or not.
	Summary string
	Rows    []Row
}

// Row is one line, whose cells line up with those of the others.
type Row struct {
	Tone Tone
	// Cells has at least one.
	Cells []string
	// Long has paragraphs that take the place of the cells where there is room.
	Long []string
}

// canvas is the width to draw in, and whether to use colour.
type canvas struct {
	width  int
	colour bool
}

// Render returns at most height lines of at most width columns.
func (b Board) Render(width, height int, colour bool) string {
	c := canvas{width, colour}
	var lines []string
	for _, row := range b.Header {
		lines = append(lines, c.paint(row.Tone, c.cut(strings.Join(row.Cells, gap))))
	}
	bands := b.Bands
	if width < twoColumns {
		bands = stacked(bands)
	}
	for i, rows := range c.share(bands, height-len(lines)-len(bands)) {
		lines = append(lines, c.band(bands[i], rows)...)
	}
	return strings.Join(lines[:min(len(lines), max(height, 0))], "\n")
}

func stacked(bands []Band) (single []Band) {
	for _, band := range bands {
		for _, panel := range band.Panels {
			single = append(single, Band{band.Weight, []Panel{panel}})
		}
	}
	return single
}

// share deals out lines one at a time, each to the band that has the fewest for its weight.
func (c canvas) share(bands []Band, lines int) []int {
	given, wanted := make([]int, len(bands)), make([]int, len(bands))
	for i, band := range bands {
		for _, panel := range band.Panels {
			wanted[i] = max(wanted[i], len(c.column(band).rows(panel.Rows, lines)))
		}
	}
	for range lines {
		next := -1
		for i, band := range bands {
			if given[i] < wanted[i] && (next < 0 || given[i]*bands[next].Weight < given[next]*band.Weight) {
				next = i
			}
		}
		if next < 0 {
			break
		}
		given[next]++
	}
	return given
}

// column returns the canvas of each panel of a band.
func (c canvas) column(band Band) canvas {
	c.width = (c.width+len(gap))/len(band.Panels) - len(gap)
	return c
}

// band returns a line of titles, and the given number below it.
func (c canvas) band(band Band, rows int) []string {
	lines := make([]string, 1+rows)
	c = c.column(band)
	for n, panel := range band.Panels {
		for i, line := range append([]string{c.title(panel, rows)}, c.rows(panel.Rows, rows)...) {
			lines[i] = pad(lines[i], n*(c.width+len(gap))) + line
		}
	}
	return lines
}

func (c canvas) title(p Panel, rows int) string {
	more := ""
	if hidden := len(p.Rows) - rows; hidden > 0 {
		more = fmt.Sprintf(" +%d more", hidden)
	}
	text := canvas{width: c.width - len(more)}.cut(strings.TrimSuffix(p.Title+": "+p.Summary, ": ") + " ")
	rule := strings.Repeat("-", max(0, c.width-len(more)-ansi.StringWidth(text)))
	return c.styled(ansi.Style{}.Bold(), c.cut(text+rule+more))
}

// rows gives each row a line before any gets a second.
func (c canvas) rows(rows []Row, height int) (lines []string) {
	rows = rows[:min(len(rows), max(height, 0))]
	widths, spare := c.widths(rows), height-len(rows)
	for _, row := range rows {
		own := c.wrap(row.Long)
		if len(own) == 0 || spare == 0 {
			own = []string{c.cells(row.Cells, widths)}
		} else if len(own) > 1+spare {
			own = append(own[:spare], c.cut(own[spare]+" "+strings.TrimSpace(own[spare+1])+" ..."))
		}
		spare -= len(own) - 1
		for _, line := range own {
			lines = append(lines, c.paint(row.Tone, line))
		}
	}
	return lines
}

// widths returns those of all columns but the last, with the widest narrowed
// until that has some room.
func (c canvas) widths(rows []Row) (widths []int) {
	const enough = 15
	last := 0
	for _, row := range rows {
		last = max(last, ansi.StringWidth(c.cut(row.Cells[len(row.Cells)-1])))
		for i, cell := range row.Cells[:len(row.Cells)-1] {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			widths[i] = max(widths[i], ansi.StringWidth(c.cut(cell)))
		}
	}
	excess := min(last, enough) - c.width
	for _, width := range widths {
		excess += width + len(gap)
	}
	for ; excess > 0 && len(widths) > 0; excess-- {
		widths[slices.Index(widths, slices.Max(widths))]--
	}
	return widths
}

func (c canvas) cells(cells []string, widths []int) string {
	var b strings.Builder
	for i, cell := range cells[:len(cells)-1] {
		b.WriteString(pad(canvas{width: widths[i]}.cut(cell), widths[i]) + gap)
	}
	return c.cut(strings.TrimRight(b.String()+cells[len(cells)-1], " "))
}

// wrap indents all lines but the first.
func (c canvas) wrap(paragraphs []string) (lines []string) {
	const longest = 6 // in lines
	for _, text := range paragraphs {
		text = canvas{width: longest * c.width}.cut(text)
		for line := range strings.SplitSeq(ansi.Wrap(text, c.width-len(gap), ""), "\n") {
			lines = append(lines, c.cut(strings.Repeat(gap, min(len(lines), 1))+line))
		}
	}
	return lines
}

// cut makes text harmless, and fits it onto a line.
func (c canvas) cut(text string) string {
	const longest = 4 << 10 // in bytes, of which one character may have any number
	return ansi.Truncate(terminal.Line(text[:min(len(text), longest)]), max(c.width, 0), "...")
}

func pad(text string, width int) string {
	return text + strings.Repeat(" ", max(0, width-ansi.StringWidth(text)))
}

func (c canvas) paint(tone Tone, text string) string {
	colour, has := map[Tone]ansi.BasicColor{Good: ansi.Green, Warning: ansi.Yellow, Bad: ansi.Red}[tone]
	if !has {
		return text
	}
	return c.styled(ansi.Style{}.ForegroundColor(colour), text)
}

func (c canvas) styled(style ansi.Style, text string) string {
	if !c.colour {
		return text
	}
	return style.Styled(text)
}
