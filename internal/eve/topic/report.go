package topic

import (
	"time"

	"github.com/kubetend/kubetend/internal/eve/pubsub"
)

// InitStatus says how the node is doing.
type InitStatus struct {
	AllComponentsInitialized bool
	State, Phase, Membership string
	ClusterID, Role          string
	TransitionStep           string
	JoinWatchdogActive       bool
	LastError                string
	UpdatedAt                time.Time
}

// Topic implements [Record].
func (InitStatus) Topic() pubsub.Topic {
	return pubsub.Topic{Agent: "kube-init", Name: "KubeInitStatus"}
}

// UpdateStatus says how far an update has come.
type UpdateStatus struct {
	CurrentNode                  string
	Component                    Component
	Status                       Progress
	DestinationKubeUpdateVersion int
	Error                        string
	ErrorTime                    time.Time
}

// Topic implements [Record]. The topic is named after the agent that reads it.
func (UpdateStatus) Topic() pubsub.Topic {
	return pubsub.Topic{Agent: "zedagent", Name: "KubeClusterUpdateStatus", Persistent: true}
}

// Component is something that can be updated.
type Component int

// The components. The first is containerd, which comes with k3s.
const (
	K3s Component = iota + 2
	Multus
	KubeVirt
	CDI
	Longhorn
)

// Progress is how far one component has come.
type Progress int

// The kinds of progress.
const (
	Downloading Progress = iota + 1
	DownloadFailed
	InProgress
	Failed
	Completed
)
