package support

import (
	"net/netip"
	"time"

	"github.com/kubetend/kubetend/internal/state"
)

// stateView is the fields of the state that hold no config, token or key. One
// that the state gains stays out of bundles until it is listed here.
type stateView struct {
	Format            int                `json:"format"`
	Stage             state.Stage        `json:"stage"`
	Since             time.Time          `json:"since,omitzero"`
	Addresses         []netip.Addr       `json:"addresses"`
	Runtime           state.Runtime      `json:"runtime,omitzero"`
	ComponentVersions state.Parts        `json:"apart,omitzero"`
	HostSettings      state.HostSettings `json:"fitted,omitzero"`
	Cluster           state.Membership   `json:"cluster,omitzero"`
	Upgrade           state.Upgrade      `json:"upgrade,omitzero"`
	Saved             time.Time          `json:"saved,omitzero"`
	AdoptedFrom       string             `json:"adoptedFrom,omitempty"`
	Stopped           bool               `json:"stopped,omitempty"`
	Maintenance       bool               `json:"maintenance,omitempty"`
	HooksOwed         bool               `json:"hooksOwed,omitempty"`
	Rewound           bool               `json:"rewound,omitempty"`
	Rejected          []state.Rejection  `json:"rejected,omitempty"`
	Retry             state.RetryState   `json:"setback,omitzero"`
	Repairs           state.Ledger       `json:"repairs,omitempty"`
	Operation         operationView      `json:"operation,omitzero"`
	Restore           operationView      `json:"restore,omitzero"`
}

type operationView struct {
	state.Record
	Started time.Time          `json:"started"`
	Stage   state.UpgradeStage `json:"stage,omitempty"`
	Back    bool               `json:"back,omitempty"`
	Repair  string             `json:"repair,omitempty"`
	Runtime state.Replacement  `json:"runtime,omitzero"`
}

func viewOfState(st state.State) stateView {
	v := stateView{
		Format: st.Format, Stage: st.Node.Stage, Since: st.Node.Since, Addresses: st.Node.Addresses, Runtime: st.Node.Runtime,
		ComponentVersions: st.Node.ComponentVersions, HostSettings: st.HostSettings, Cluster: st.Cluster, Upgrade: st.Upgrade, Saved: st.Saved.Time, AdoptedFrom: st.Origin.Version,
		Stopped: st.Stopped, Maintenance: st.Maintenance, HooksOwed: st.HooksOwed, Rewound: st.Rewound,
		Retry: st.Retry, Repairs: st.Repairs, Operation: viewOfOperation(st.Operation), Restore: viewOfOperation(st.Restore),
	}
	// The shared settings are config, and a guess at a password could be tested against a digest.
	v.Cluster.Shared, v.Retry.Request = nil, ""
	for _, r := range st.Rejected {
		v.Rejected = append(v.Rejected, state.Rejection{Cause: r.Cause})
	}
	return v
}

func viewOfOperation(op state.Operation) operationView {
	return operationView{Record: op.Record, Started: op.Started, Stage: op.Stage, Back: op.Back, Repair: op.Repair, Runtime: op.Runtime}
}
