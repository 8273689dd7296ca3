package desired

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

// A membership request is a token or "standalone", from the config or from a command. Each moves
// the node at most once, so a token that stays in a file never brings back a node that has been removed.

// The problems of membership requests.
const (
	CodeTokenRole  problem.Code = "token-role"
	CodeRoleChange problem.Code = "role-change"
	CodeRoleFixed  problem.Code = "role-fixed"
	CodeJoinFailed problem.Code = "join-failed"
)

// RequestOf identifies what a config's join asks for, without its secret.
func RequestOf(join config.Join) string {
	switch {
	case join.Standalone:
		return "standalone"
	case join.Token != "":
		return fmt.Sprintf("%.8x", sha256.Sum256([]byte(string(join.Token))))
	default:
		return ""
	}
}

// Founds reports whether the token is for founding a cluster.
func (d Config) Founds() bool { return d.Token.Kind == token.Founder }

// weighRequest applies any command to the config, and decides whether the node moves.
func (d *Config) weighRequest(st state.State) {
	join := &d.Config.Join
	d.Request = RequestOf(*join)
	if intent := st.Intent; intent.Serial != "" && intent.Over == d.Request {
		d.Request = intent.Serial
		join.Token, join.TokenFile, join.Standalone = intent.Token, "", intent.Token == ""
	}
	if join.Standalone {
		d.Config.Role = config.ControlPlane
		// A config file alone never makes a node give up the last copy of its cluster's data.
		if d.Request != st.Node.Request && hasClusterToLeave(st) && (d.Request == st.Intent.Serial || !st.HoldsLastCopy()) {
			d.Move = lifecycle.MoveOut
		}
	} else if join.Token != "" {
		d.weighToken(st)
	}
	if retry := st.Retry; retry.Request == d.Request && (retry.GaveUp || time.Now().Before(retry.Until)) {
		if d.Move != lifecycle.Stay || d.Founds() && !st.Node.HasCluster() {
			d.Objections = slices.Concat(d.Objections, retry.Cause)
		}
	}
}

// hasClusterToLeave reports whether a leave would change anything for the node.
func hasClusterToLeave(st state.State) bool {
	return st.Node.Stage == state.Member &&
		(st.Cluster.Others || !st.Cluster.Belongs() || st.Saved.Dir != "" || st.Node.Config.Role != config.ControlPlane)
}

func (d *Config) weighToken(st state.State) {
	var err error
	if d.Token, err = token.Parse(string(d.Config.Join.Token)); err != nil {
		d.object(CodeConfigInvalid, err.Error(), "", "copy all that 'kubetend token create' prints")
		return
	}
	has, removed := st.Node.HasCluster(), !st.Cluster.Belongs()
	same, changesRole := has && d.Token.Cluster == st.Cluster.ID, changesRole(d.Token, d.Asked, st)
	switch was := st.Node.Config.Role; {
	case same && (d.Request == st.Node.Request || !removed && !changesRole):
	case same && !removed:
		d.object(CodeRoleFixed, fmt.Sprintf("this node is a %s, and a %s token does not change that while it is a member", was, d.Token.Kind), "",
			fmt.Sprintf("to change its role, run 'kubetend leave' or 'kubetend reset' and then join again; to keep it, set role: %s", was))
	case changesRole && (d.Request != st.Intent.Serial || !st.Intent.ChangeRole):
		d.object(CodeRoleChange, fmt.Sprintf("this node was a %s of the cluster, and the token would make it a %s", was, d.Token.Kind), "",
			fmt.Sprintf("if that is intended, set role: %s, or give 'kubetend up --join' a --yes", d.Token.Kind))
	case !d.Config.Role.AllowedBy(d.Token.Kind):
		d.object(CodeTokenRole, fmt.Sprintf("a %s token cannot make a %s", d.Token.Kind, d.Config.Role), "",
			"make one with 'kubetend token create --role control-plane', or change role")
	case d.Founds() && has:
		d.object(cluster.CodeWrongCluster, "the token founds a cluster, and this node has one", "", "give it a token to join with, or run 'kubetend reset' first")
	case d.Founds():
	case has && st.Cluster.Others && !removed:
		d.object(cluster.CodeWrongCluster, fmt.Sprintf("the token is for cluster %s, and this node is one of several in cluster %s", d.Token.Cluster, st.Cluster.ID),
			"", "run 'kubetend leave' first")
	default:
		d.Move = lifecycle.MoveIn
	}
}

// changesRole reports whether a token for the node's own cluster would give the node a different role.
func changesRole(t token.Token, asked config.Config, st state.State) bool {
	return st.Node.Stage == state.Member && t.Cluster == st.Cluster.ID && asked.Role == "" && (t.Kind != token.Worker) != st.Node.Config.Role.Votes()
}

// Command is an operator's request to join with Token, or to leave if Token is empty.
type Command struct {
	Token                    config.Secret
	Fresh, Force, ChangeRole bool
}

// Intend records a command, unless what it asks for is already done or under way.
func (src *Source) Intend(c Command, input Input) error {
	var refusal error
	err := src.Store.Update(func(s *state.State) {
		next := *s
		src.Apply(&next, c, input)
		// Do not store a command with a refused role change: it would block every later config.
		objections := src.Weigh(input, next).Objections
		if at := slices.IndexFunc(objections, func(p problem.Problem) bool { return p.Code == CodeRoleChange || p.Code == CodeRoleFixed }); at >= 0 {
			refusal = &objections[at]
		} else {
			*s = next
		}
	})
	return cmp.Or(refusal, err)
}

// Apply is Intend for a state that is not stored.
func (src *Source) Apply(s *state.State, c Command, input Input) {
	now := src.Weigh(input, *s)
	if now.Known && now.Objections == nil && s.Cluster.Belongs() && (c.Token == "" || !src.LockedOut(*s)) {
		if c.Token != "" && c.Token == now.Config.Join.Token || c.Token == "" && s.Node.HasCluster() && !hasClusterToLeave(*s) && now.Move == lifecycle.Stay {
			return
		}
		if t, err := token.Parse(string(c.Token)); err == nil && t.Cluster == s.Cluster.ID && s.Node.Stage == state.Member && now.Move == lifecycle.Stay && !changesRole(t, now.Asked, *s) {
			return
		}
	}
	asked := input.Config
	if now.Known {
		asked = now.Asked
	}
	before := s.Intent
	before.Before = nil
	s.Intent = state.Intent{Serial: token.NewID(), Over: RequestOf(asked.Join), Token: c.Token, Fresh: c.Fresh, Force: c.Force, ChangeRole: c.ChangeRole, Before: &before}
	// An input that is refused now may take effect later, so override the join request that it contains.
	if input.Err == nil && now.Objections != nil && (input.FromFile || !now.FromFile) {
		s.Intent.Over = RequestOf(input.Config.Join)
	}
	s.Retry = state.RetryState{}
}

// dropOutdatedIntent forgets a command once the config's join request changes,
// so that changing the config back does not revive the command.
func (src *Source) dropOutdatedIntent(input Input) error {
	st := src.Store.Get()
	if st.Intent.Serial != "" && input.Err == nil && input.FromFile && RequestOf(input.Config.Join) != st.Intent.Over {
		return src.Store.Update(func(s *state.State) { s.Intent = state.Intent{} })
	}
	return nil
}
