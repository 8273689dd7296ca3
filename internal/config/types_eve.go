package config

// EVE makes the node a part of the EVE operating system.
type EVE struct {
	// Take kube-init's place: follow EVE's topics, and do its duties on the host.
	Enabled bool `json:"enabled,omitempty"`
	// Entries of the catalogue of which the topics are to say nothing. You may list them under addons yourself.
	Without []string `json:"without,omitempty"`
}
