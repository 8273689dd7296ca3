package dashboard

import (
	"context"
	"errors"
	"io"
	"os"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/colorprofile"

	"github.com/kubetend/kubetend/internal/base/terminal"
)

// Show takes over the terminal out, and shows each board that feed hands over,
// until ctx is done, q is pressed or feed returns.
func Show(ctx context.Context, in io.Reader, out io.Writer, feed func(ctx context.Context, show func(Board)) error) error {
	if !terminal.Is(in) {
		in = nil
	}
	program := tea.NewProgram(screen{colour: os.Getenv("NO_COLOR") == ""},
		tea.WithInput(in), tea.WithOutput(out), tea.WithoutSignalHandler(), tea.WithFPS(10),
		// Eight colours need no search for what the terminal can do, which would run tmux.
		tea.WithColorProfile(colorprofile.ANSI))

	ctx, cancel := context.WithCancel(ctx)
	fed := make(chan error, 1)
	go func() {
		fed <- feed(ctx, func(b Board) { program.Send(b) })
		program.Quit()
	}()
	_, err := program.Run()
	cancel()
	return errors.Join(err, <-fed)
}

type screen struct {
	board  Board
	size   tea.WindowSizeMsg
	colour bool
}

func (screen) Init() tea.Cmd { return nil }

func (s screen) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	switch msg := msg.(type) {
	case Board:
		s.board = msg
	case tea.WindowSizeMsg:
		s.size = msg
	case tea.KeyPressMsg:
		switch msg.String() {
		case "q", "esc", "ctrl+c":
			return s, tea.Quit
		case "ctrl+z":
			return s, tea.Suspend
		case "ctrl+l":
			return s, tea.ClearScreen
		}
	}
	return s, nil
}

func (s screen) View() tea.View {
	view := tea.NewView(s.board.Render(s.size.Width, s.size.Height, s.colour))
	view.AltScreen = true
	return view
}
