package etcd

import (
	"fmt"
	"slices"
	"strings"
)

// Quorum is the arithmetic of a majority.
type Quorum struct {
	Voters int
	// Down names the voters that do not answer.
	Down []string
}

// Up counts the voters that answer.
func (q Quorum) Up() int { return q.Voters - len(q.Down) }

// Needed is how many voters make a majority.
func (q Quorum) Needed() int { return q.Voters/2 + 1 }

// Holds reports whether a majority is up.
func (q Quorum) Holds() bool { return q.Up() >= q.Needed() }

// Tolerates is how many more voters can fail.
func (q Quorum) Tolerates() int { return max(0, q.Up()-q.Needed()) }

// Without returns the quorum after a member has been removed.
func (q Quorum) Without(m Member) Quorum {
	if m.Learner {
		return q
	}
	return Quorum{q.Voters - 1, slices.DeleteFunc(slices.Clone(q.Down), func(name string) bool { return name == m.String() })}
}

func (q Quorum) String() string {
	text := fmt.Sprintf("%d of %d voters up, %d needed", q.Up(), q.Voters, q.Needed())
	if len(q.Down) > 0 {
		text += " (down: " + strings.Join(q.Down, ", ") + ")"
	}
	return text
}
