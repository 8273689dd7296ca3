package event

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
)

func history(t *testing.T, l *Log) []Event {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	return slices.Collect(l.Follow(ctx, 0))
}

func TestHistoryIsBounded(t *testing.T) {
	var l Log
	for range kept + 5 {
		l.Publish(Event{Type: Notice})
	}
	if got := history(t, &l); len(got) != kept || got[0].Seq != 6 {
		t.Errorf("kept %d events from number %d, want %d from 6", len(got), got[0].Seq, kept)
	}
}

func TestProgressDoesNotPushOutHistory(t *testing.T) {
	var l Log
	l.Publish(Event{Type: StepStarted})
	for range 2 * kept {
		l.Publish(Event{Type: StepProgress})
	}
	if got := history(t, &l); len(got) != 2 || got[0].Type != StepStarted || got[1].Seq != l.Last() {
		t.Errorf("history = %v", got)
	}
}

func TestFollowerGetsEventsPublishedJustBeforeItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l Log
		l.Publish(Event{Message: "old"})
		ctx, cancel := context.WithCancel(t.Context())
		var got []string
		go func() {
			for e := range l.Follow(ctx, l.Last()) {
				got = append(got, e.Message)
			}
		}()
		synctest.Wait()
		l.Publish(Event{Message: "a"})
		l.Publish(Event{Message: "b"})
		cancel()
		synctest.Wait()
		if !slices.Equal(got, []string{"a", "b"}) {
			t.Errorf("followed %q", got)
		}
	})
}
