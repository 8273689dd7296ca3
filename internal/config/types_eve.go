package config

// EVE makes the node a part of the EVE operating system.
type EVE struct {
	// Replace kube-init on the EVE operating system: take settings from EVE's agents, and do kube-init's tasks on the host.
	Enabled bool `json:"enabled,omitempty" key:"refused" why:"this key decides which volume holds the node's state"`
	// The names of EVE's default add-ons that kubetend should not manage. You can still list them under addons yourself.
	Without []string `json:"without,omitempty" key:"live,protects"`
}
