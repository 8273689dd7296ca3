package lifecycle

import "testing"

func TestClassify(t *testing.T) {
	running := Observed{Standing: Member, Settled: true}
	for name, c := range map[string]struct {
		want   Desired
		have   Observed
		action Action
	}{
		"empty host":                             {Desired{}, Observed{Standing: Fresh}, DoInit},
		"empty host, invalid config":             {Desired{Unknown: true}, Observed{Standing: Fresh}, Refuse},
		"first boot was cut":                     {Desired{}, Observed{Standing: Partial, Pending: DoInit}, Resume},
		"first boot, config since put right":     {Desired{}, Observed{Standing: Partial, Pending: DoInit, PendingOutdated: true}, Abandon},
		"first boot was abandoned":               {Desired{}, Observed{Standing: Partial}, DoInit},
		"someone else's node":                    {Desired{}, Observed{Standing: Foreign}, Refuse},
		"someone else's node, to be adopted":     {Desired{Adopt: true}, Observed{Standing: Foreign}, DoAdopt},
		"adoption was cut, config since changed": {Desired{Stopped: true}, Observed{Standing: Partial, Pending: DoAdopt, PendingOutdated: true}, Resume},
		"reset in the middle of an adoption":     {Desired{Reset: true}, Observed{Standing: Partial, Pending: DoAdopt}, Abandon},
		"release of a node that is down":         {Desired{Release: true}, Observed{Standing: Member}, DoRelease},
		"release, once clients have moved":       {Desired{Release: true, Difference: NeedsRestart}, running, DoReconfigure},
		"reset in the middle of a release":       {Desired{Reset: true}, Observed{Standing: Member, Pending: DoRelease}, Resume},
		"later boot":                             {Desired{}, Observed{Standing: Member}, DoStart},
		"all is well":                            {Desired{}, running, Nothing},
		"new label":                              {Desired{Difference: Live}, running, DoUpdate},
		"new flag":                               {Desired{Difference: NeedsRestart}, running, DoReconfigure},
		"new flag on a broken node":              {Desired{Difference: NeedsRestart}, Observed{Standing: Member}, DoReconfigure},
		"restart":                                {Desired{Restart: true}, running, DoRestart},
		"restart with a new label":               {Desired{Restart: true, Difference: Live}, running, DoReconfigure},
		"boot while stopped":                     {Desired{Stopped: true}, Observed{Standing: Member}, DoStop},
		"new flag while stopped":                 {Desired{Stopped: true, Difference: NeedsRestart}, running, Nothing},
		"stop holds a pending restart":           {Desired{Stopped: true}, Observed{Standing: Member, Pending: DoRestart}, DoStop},
		"reset overrules what is pending":        {Desired{Reset: true}, Observed{Standing: Partial, Pending: DoInit}, DoReset},
		"token on an empty host":                 {Desired{Move: MoveIn}, Observed{Standing: Fresh}, DoJoin},
		"token on a node with a cluster":         {Desired{Move: MoveIn, Difference: Live}, running, DoJoin},
		"token while stopped":                    {Desired{Move: MoveIn, Stopped: true}, running, Nothing},
		"leave in the middle of a join":          {Desired{}, Observed{Standing: Partial, Pending: DoJoin, PendingOutdated: true}, Abandon},
		"reset in the middle of a join":          {Desired{Reset: true}, Observed{Standing: Partial, Pending: DoJoin}, Abandon},
		"leave was cut, config since changed":    {Desired{Move: MoveIn}, Observed{Standing: Member, Pending: DoLeave, PendingOutdated: true}, Resume},
		"removed":                                {Desired{Difference: NeedsRestart}, Observed{Standing: Member, Removed: true, Pending: DoRestart}, DoWithdraw},
		"removed and withdrawn":                  {Desired{Recover: true}, Observed{Standing: Member, Removed: true, Settled: true}, Refuse},
		"removed, with a new token":              {Desired{Move: MoveIn}, Observed{Standing: Member, Removed: true, Settled: true}, DoJoin},
		"recovery under a stuck change":          {Desired{Recover: true}, Observed{Standing: Member, Pending: DoReconfigure}, Abandon},
		"recovery under a stuck leave":           {Desired{Recover: true}, Observed{Standing: Member, Pending: DoLeave}, Abandon},
		"recovery after the vote has gone":       {Desired{Recover: true}, Observed{Standing: Member, Pending: DoLeave, Departed: true}, Resume},
		"the cluster healed during a recovery":   {Desired{}, Observed{Standing: Member, Pending: DoRecover, Removed: true}, DoWithdraw},
		"upgrade":                                {Desired{Upgrade: true}, running, DoUpgrade},
		"upgrade of a node that is down":         {Desired{Upgrade: true}, Observed{Standing: Member}, DoStart},
		"upgrade with a new flag":                {Desired{Upgrade: true, Difference: NeedsRestart}, running, DoReconfigure},
		"rollback of a node that is down":        {Desired{RollBack: true}, Observed{Standing: Member}, DoUpgrade},
		"restore on an empty host":               {Desired{Restore: true, Unknown: true}, Observed{Standing: Fresh}, DoRestore},
		"restore on a stopped, removed node":     {Desired{Restore: true, Stopped: true}, Observed{Standing: Member, Removed: true}, DoRestore},
		"restore of another backup":              {Desired{Restore: true}, Observed{Standing: Partial, Pending: DoRestore, PendingOutdated: true}, Abandon},
		"reset was cut":                          {Desired{Stopped: true}, Observed{Standing: Member, Pending: DoReset, PendingOutdated: true}, Resume},
	} {
		if got := Classify(c.want, c.have); got != c.action {
			t.Errorf("%s: got %q, want %q", name, got, c.action)
		}
	}
}
