package node

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/state"
)

// A wish is a token or "standalone", from the config or from a command. Each
// moves the node at most once, so a token that stays in a file never brings back
// a node that has been removed.

// The problems of wishes.
const (
	CodeTokenRole  problem.Code = "token-role"
	CodeRoleChange problem.Code = "role-change"
	CodeRoleFixed  problem.Code = "role-fixed"
	CodeJoinFailed problem.Code = "join-failed"
)

// wishOf identifies what a config's join asks for, without its secret.
func wishOf(join config.Join) string {
	switch {
	case join.Standalone:
		return "standalone"
	case join.Token != "":
		return fmt.Sprintf("%.8x", sha256.Sum256([]byte(string(join.Token))))
	default:
		return ""
	}
}

func (d desire) founds() bool { return d.token.Kind == token.Founder }

// weighWish applies any command to the config, and decides whether the node moves.
func (d *desire) weighWish(st state.State) {
	join := &d.Config.Join
	d.Wish = wishOf(*join)
	if intent := st.Intent; intent.Serial != "" && intent.Over == d.Wish {
		d.Wish = intent.Serial
		join.Token, join.TokenFile, join.Standalone = intent.Token, "", intent.Token == ""
	}
	if join.Standalone {
		d.Config.Role = config.ControlPlane
		// A file alone never makes a node give up the last copy of its cluster.
		if d.Wish != st.Node.Wish && hasCompany(st) && (d.Wish == st.Intent.Serial || !st.HoldsLastCopy()) {
			d.move = lifecycle.MoveOut
		}
	} else if join.Token != "" {
		d.weighToken(st)
	}
	if setback := st.Setback; setback.Wish == d.Wish && (setback.GaveUp || time.Now().Before(setback.Until)) {
		if d.move != lifecycle.Stay || d.founds() && !st.Node.HasCluster() {
			d.objections = slices.Concat(d.objections, setback.Cause)
		}
	}
}

// hasCompany reports whether there is anything for a node to leave.
func hasCompany(st state.State) bool {
	return st.Node.Stage == state.Member &&
		(st.Cluster.Others || !st.Cluster.Belongs() || st.Saved.Dir != "" || st.Node.Config.Role != config.ControlPlane)
}

func (d *desire) weighToken(st state.State) {
	var err error
	if d.token, err = token.Parse(string(d.Config.Join.Token)); err != nil {
		d.object(CodeConfigInvalid, err.Error(), "", "copy all that 'kubetend token create' prints")
		return
	}
	has, ousted := st.Node.HasCluster(), !st.Cluster.Belongs()
	same, changesRole := has && d.token.Cluster == st.Cluster.ID, changesRole(d.token, d.Asked, st)
	switch was := st.Node.Config.Role; {
	case same && (d.Wish == st.Node.Wish || !ousted && !changesRole):
	case same && !ousted:
		d.object(CodeRoleFixed, fmt.Sprintf("this node is a %s, and a %s token does not change that while it is a member", was, d.token.Kind), "",
			fmt.Sprintf("to change its role, run 'kubetend leave' or 'kubetend reset' and then join again; to keep it, set role: %s", was))
	case changesRole && (d.Wish != st.Intent.Serial || !st.Intent.ChangeRole):
		d.object(CodeRoleChange, fmt.Sprintf("this node was a %s of the cluster, and the token would make it a %s", was, d.token.Kind), "",
			fmt.Sprintf("if that is meant, set role: %s, or give 'kubetend up --join' a --yes", d.token.Kind))
	case !d.Config.Role.AllowedBy(d.token.Kind):
		d.object(CodeTokenRole, fmt.Sprintf("a %s token cannot make a %s", d.token.Kind, d.Config.Role), "",
			"make one with 'kubetend token create --role control-plane', or change role")
	case d.founds() && has:
		d.object(cluster.CodeWrongCluster, "the token founds a cluster, and this node has one", "", "give it a token to join with, or run 'kubetend reset' first")
	case d.founds():
	case has && st.Cluster.Others && !ousted:
		d.object(cluster.CodeWrongCluster, fmt.Sprintf("the token is for cluster %s, and this node is one of several in cluster %s", d.token.Cluster, st.Cluster.ID),
			"", "run 'kubetend leave' first")
	default:
		d.move = lifecycle.MoveIn
	}
}

// changesRole reports whether a token of the node's own cluster would decide on another role for it.
func changesRole(t token.Token, asked config.Config, st state.State) bool {
	return st.Node.Stage == state.Member && t.Cluster == st.Cluster.ID && asked.Role == "" && (t.Kind != token.Worker) != st.Node.Config.Role.Votes()
}

// Command is an operator's wish: to join with the token, or without one to leave.
type Command struct {
	Token                    config.Secret
	Fresh, Force, ChangeRole bool
}

// Intend records a command, unless it asks for what is so or under way already.
func (n *Node) Intend(c Command, input Input) error {
	var refusal error
	err := n.store.Update(func(s *state.State) {
		next := *s
		n.intend(&next, c, input)
		// It would otherwise stand in the way of every config.
		objections := n.desire(input, next).objections
		if at := slices.IndexFunc(objections, func(p problem.Problem) bool { return p.Code == CodeRoleChange || p.Code == CodeRoleFixed }); at >= 0 {
			refusal = &objections[at]
		} else {
			*s = next
		}
	})
	return cmp.Or(refusal, err)
}

func (n *Node) intend(s *state.State, c Command, input Input) {
	now := n.desire(input, *s)
	if now.known && now.objections == nil && s.Cluster.Belongs() && (c.Token == "" || !n.lockedOut(*s)) {
		if c.Token != "" && c.Token == now.Config.Join.Token || c.Token == "" && s.Node.HasCluster() && !hasCompany(*s) && now.move == lifecycle.Stay {
			return
		}
		if t, err := token.Parse(string(c.Token)); err == nil && t.Cluster == s.Cluster.ID && s.Node.Stage == state.Member && now.move == lifecycle.Stay && !changesRole(t, now.Asked, *s) {
			return
		}
	}
	asked := input.Config
	if now.known {
		asked = now.Asked
	}
	before := s.Intent
	before.Before = nil
	s.Intent = state.Intent{Serial: token.NewID(), Over: wishOf(asked.Join), Token: c.Token, Fresh: c.Fresh, Force: c.Force, ChangeRole: c.ChangeRole, Before: &before}
	// A config that is passed over may yet come into force, with the wish that it has now.
	if input.Err == nil && now.objections != nil && (input.FromFile || !now.FromFile) {
		s.Intent.Over = wishOf(input.Config.Join)
	}
	s.Setback = state.Setback{}
}

// dropOutdatedIntent forgets a command once the config says something new, so
// that changing the config back does not revive it.
func (n *Node) dropOutdatedIntent(input Input) error {
	st := n.store.Get()
	if st.Intent.Serial != "" && input.Err == nil && input.FromFile && wishOf(input.Config.Join) != st.Intent.Over {
		return n.store.Update(func(s *state.State) { s.Intent = state.Intent{} })
	}
	return nil
}

// How long a wish that could not begin is put off.
const (
	idleRetry = 5 * time.Second
	// busyRetry is for a node that has a cluster to run meanwhile, or is about to reboot.
	busyRetry = time.Minute
)

// setBack is the watchdog: it decides what follows a join or a leave that has
// failed and been undone.
func setBack(s *state.State, op state.Operation, cause problem.List) {
	b := s.Setback
	if b.Wish != op.Target.Wish {
		b = state.Setback{Wish: op.Target.Wish}
	}
	b.Cause, b.Until = cause, time.Time{}
	dog, hadCluster := op.Target.Config.Join.Watchdog, op.From.Node.HasCluster()
	// A command that fails must not take effect later, by surprise. A host with no
	// cluster keeps it, or it would found one.
	revocable := hadCluster && s.Intent.Serial == b.Wish
	switch begun := slices.Contains(op.Done, stepEnroll); {
	case cluster.Refusal(cause), op.Name == string(lifecycle.DoLeave), !begun && revocable:
		b.GaveUp = true
	case !begun && hadCluster:
		b.Until = time.Now().Add(busyRetry)
	case !begun:
		b.Until = time.Now().Add(idleRetry)
	case b.Attempts+1 < dog.Attempts:
		b.Attempts++
	case dog.Reboot && !b.Rebooted:
		b.Attempts, b.Rebooted, b.Until = 0, true, time.Now().Add(busyRetry)
	default:
		b.GaveUp = true
		b.Cause = append(problem.List{{
			Code: CodeJoinFailed, Severity: problem.Error,
			Message: fmt.Sprintf("the join has been given up (attempts: %d)", dog.Attempts),
			Remedy:  "remove the cause, then try again with 'kubetend up'",
		}}, cause...)
	}
	if b.GaveUp && revocable {
		b.Wish = ""
		before := s.Intent.Before
		if s.Intent = (state.Intent{}); before != nil {
			s.Intent = *before
		}
	}
	s.Setback = b
}
