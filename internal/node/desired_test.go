package node_test

import (
	"testing"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/state"
)

func inputOf(join config.Join) desired.Input {
	cfg := config.Default()
	join.Watchdog = cfg.Join.Watchdog
	cfg.Name, cfg.Version, cfg.Join = "n1", "v1.34.3", join
	return desired.Input{Config: cfg, FromFile: true}
}

// memberOf returns a control plane that has come up on the input.
func memberOf(id string, others bool, input desired.Input) state.State {
	settings := state.Settings{Config: input.Config, Asked: input.Config, FromFile: true, Request: desired.RequestOf(input.Config.Join)}
	settings.Config.Role = config.ControlPlane
	return state.State{Life: state.Life{Node: state.Node{Stage: state.Member, Settings: settings}, Cluster: state.Membership{ID: id, Others: others}}}
}

func TestWhatMovesANode(t *testing.T) {
	set, err := token.Generate([]string{"192.0.2.11:6443"}, time.Now().Add(-time.Hour))
	if err != nil {
		t.Fatal(err)
	}
	withToken := func(tok token.Token) desired.Input {
		text, err := tok.Encode()
		if err != nil {
			t.Fatal(err)
		}
		return inputOf(config.Join{Token: config.Secret(text)})
	}
	n := nodeWith(t, state.State{})
	theirs, silent, standalone, joining := set.Worker.Cluster, inputOf(config.Join{}), inputOf(config.Join{Standalone: true}), withToken(set.ControlPlane)

	removed := memberOf(theirs, true, joining)
	removed.Cluster.Removed = &problem.Problem{}
	rejoining := removed
	n.Desired.Apply(&rejoining, desired.Command{Token: joining.Config.Join.Token}, joining)
	leaving := memberOf(theirs, true, joining)
	n.Desired.Apply(&leaving, desired.Command{}, joining)
	left := memberOf("own", false, standalone)
	left.Intent, left.Node.Request = leaving.Intent, leaving.Intent.Serial

	last := memberOf(theirs, false, joining)
	last.Saved.Dir = "/saved"

	for name, c := range map[string]struct {
		state     state.State
		input     desired.Input
		move      lifecycle.Move
		objection problem.Code
	}{
		"a token on an empty host":             {state.State{}, joining, lifecycle.MoveIn, ""},
		"a founder's token":                    {state.State{}, withToken(set.Founder), lifecycle.Stay, ""},
		"a token on a lone node":               {memberOf("own", false, silent), joining, lifecycle.MoveIn, ""},
		"a token on a node with company":       {memberOf("own", true, silent), joining, lifecycle.Stay, cluster.CodeWrongCluster},
		"an expired token on a member":         {memberOf(theirs, true, joining), joining, lifecycle.Stay, ""},
		"a worker's token on a member":         {memberOf(theirs, true, joining), withToken(set.Worker), lifecycle.Stay, desired.CodeRoleFixed},
		"a worker's token on a removed voter":  {removed, withToken(set.Worker), lifecycle.Stay, desired.CodeRoleChange},
		"the token leaves the file":            {memberOf(theirs, true, joining), silent, lifecycle.Stay, ""},
		"the file is gone":                     {memberOf(theirs, true, joining), desired.Input{Config: config.Default()}, lifecycle.Stay, desired.CodeConfigMissing},
		"standalone is set":                    {memberOf(theirs, true, joining), standalone, lifecycle.MoveOut, ""},
		"standalone is set on the last node":   {last, standalone, lifecycle.Stay, ""},
		"others join a standalone node":        {memberOf("own", true, standalone), standalone, lifecycle.Stay, ""},
		"a removed node's old token":           {removed, joining, lifecycle.Stay, ""},
		"the same token, by a command":         {rejoining, joining, lifecycle.MoveIn, ""},
		"leave, with the token in the file":    {leaving, joining, lifecycle.MoveOut, ""},
		"the same file is pushed after that":   {left, joining, lifecycle.Stay, ""},
		"a file with another token after that": {left, withToken(set.Worker), lifecycle.MoveIn, ""},
	} {
		d := n.Desired.Weigh(c.input, c.state)
		var objection problem.Code
		if d.Objections != nil {
			objection = d.Objections[0].Code
		}
		if d.Move != c.move || objection != c.objection {
			t.Errorf("%s: got the move %d and %v", name, d.Move, d.Objections)
		}
	}
}
