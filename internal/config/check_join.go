package config

import (
	"errors"
	"fmt"
	"io"

	"github.com/kubetend/kubetend/internal/base/token"
)

const maxJoinAttempts = 100

func (d *draft) checkJoin(n *Node) {
	join := &n.Join
	p := d.readSecret(path{"join"}, "token", &join.Token, join.TokenFile)
	if join.Token = Secret(token.Clean(string(join.Token))); join.Token != "" {
		switch t, err := token.Parse(string(join.Token)); {
		case err != nil:
			d.fault(p, err.Error(), "copy all that 'kubetend token create' prints")
		case join.Standalone:
			d.fault(keys("join.standalone"), "a token is given as well", "keep one of them")
		case !n.Role.AllowedBy(t.Kind):
			d.fault(p, fmt.Sprintf("a %s token cannot make a %s", t.Kind, n.Role), "make one with 'kubetend token create --role control-plane'")
		}
	}
	if join.Standalone && n.Role != "" && n.Role != ControlPlane {
		d.fault(path{"role"}, "a standalone node is its own control plane", "remove role")
	}
	if attempts := join.Watchdog.Attempts; attempts < 1 || attempts > maxJoinAttempts {
		d.fault(keys("join.watchdog.attempts"), fmt.Sprint("must be from 1 to ", maxJoinAttempts), "write a number such as 3")
	}
	if join.Watchdog.Stall <= 0 {
		d.fault(keys("join.watchdog.stall"), "must be longer than zero", "write a duration such as 3m")
	}
}

// AllowedBy reports whether a token of the kind can give a node the role. An
// empty role means the token's role.
func (r Role) AllowedBy(kind token.Kind) bool {
	switch kind {
	case token.Worker:
		return r == "" || r == Worker
	case token.Founder:
		return r == "" || r == ControlPlane
	default:
		return true
	}
}

// ReadToken reads a token from a file or a pipe, in any encoding that a config may have.
func ReadToken(r io.Reader) (string, error) {
	data, err := Read(r)
	text := token.Clean(decodeText(data))
	if firstBinary(text) > 0 {
		return "", errors.New("the input is not text: it is " + notText + "; save it as UTF-8")
	}
	return text, err
}
