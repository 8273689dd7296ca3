package dashboard

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/charmbracelet/x/ansi"
	"pgregory.net/rapid"

	"github.com/kubetend/kubetend/internal/base/terminal"
)

func TestAnyBoardFitsAndStaysText(t *testing.T) {
	ownStyles := regexp.MustCompile("\x1b\\[(1|3[123]|)m")
	pieces := rapid.SampledFrom([]string{"a", " ", "-", "a few words ", "節点", "e\u0301", "👩‍🚀", "\n", "\t", "\r", "\xff", "\x1b[31m", "\x1b]0;x\a", "\u009b", "\u202e", strings.Repeat("x", 90)})
	text := rapid.Map(rapid.SliceOfN(pieces, 0, 8), func(all []string) string { return strings.Join(all, "") })
	row := rapid.Custom(func(t *rapid.T) Row {
		return Row{Tone(rapid.IntRange(0, int(Bad)).Draw(t, "tone")), rapid.SliceOfN(text, 1, 3).Draw(t, "cells"), rapid.SliceOfN(text, 0, 2).Draw(t, "long")}
	})
	panel := rapid.Custom(func(t *rapid.T) Panel {
		return Panel{text.Draw(t, "title"), text.Draw(t, "summary"), rapid.SliceOfN(row, 0, 30).Draw(t, "rows")}
	})
	band := rapid.Custom(func(t *rapid.T) Band {
		return Band{rapid.IntRange(1, 4).Draw(t, "weight"), rapid.SliceOfN(panel, 1, 2).Draw(t, "panels")}
	})
	rapid.Check(t, func(t *rapid.T) {
		b := Board{rapid.SliceOfN(row, 0, 3).Draw(t, "header"), rapid.SliceOfN(band, 0, 5).Draw(t, "bands")}
		width, height := rapid.OneOf(rapid.Just(80), rapid.IntRange(0, 200)).Draw(t, "width"), rapid.IntRange(1, 60).Draw(t, "height")
		screen := b.Render(width, height, false)
		if terminal.Plain(screen) != screen || strings.Contains(screen, "\t") || strings.Count(screen, "\n") >= height {
			t.Fatalf("too high, or not plain: %q", screen)
		}
		for line := range strings.SplitSeq(screen, "\n") {
			if ansi.StringWidth(line) > width {
				t.Fatalf("too wide: %q", line)
			}
		}
		if coloured := b.Render(width, height, true); ownStyles.ReplaceAllString(coloured, "") != screen {
			t.Fatalf("colour changes the text:\n%q\n%q", coloured, screen)
		}
	})
}

func TestLinesAreShared(t *testing.T) {
	many := Panel{Title: "Many"}
	for i := range 100 {
		many.Rows = append(many.Rows, Row{Cells: []string{strings.Repeat("n", i+1), fmt.Sprint(i)}})
	}
	one := Panel{Title: "One", Summary: "fine", Rows: []Row{{Cells: []string{"short"}, Long: []string{"a text that takes two lines", "and more"}}}}
	b := Board{Bands: []Band{{1, []Panel{one}}, {2, []Panel{many}}}}
	for height, want := range map[int]string{
		5: "One: fine ----------\nshort\nMany ------ +98 more\nn   0\nnn  1",
		7: "One: fine ----------\na text that takes\n  two lines and m...\nMany ------ +97 more\nn    0\nnn   1\nnnn  2",
	} {
		if got := b.Render(20, height, false); got != want {
			t.Errorf("%d lines:\n%s\nwant:\n%s", height, got, want)
		}
	}
}
