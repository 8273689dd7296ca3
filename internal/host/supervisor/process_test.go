package supervisor

import (
	"context"
	"os"
	"os/exec"
	"testing"
	"time"
)

func TestAwaitAnyEndsWithAProcessOrItsContext(t *testing.T) {
	cat := exec.Command("cat")
	input, err := cat.StdinPipe()
	if err == nil {
		err = cat.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	pids := []int{os.Getpid(), cat.Process.Pid}
	brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if AwaitAny(brief, pids); brief.Err() == nil {
		t.Error("it returned while both ran")
	}

	ample, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	input.Close()
	AwaitAny(ample, pids)
	if err := cat.Wait(); err != nil {
		t.Fatal(err)
	}
	if AwaitAny(ample, pids); ample.Err() != nil {
		t.Error("it missed the end")
	}
}
