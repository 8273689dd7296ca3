package config

// EVE makes the node a part of the EVE operating system.
type EVE struct {
	// Take kube-init's place: follow EVE's topics, and do its duties on the host.
	Enabled bool `json:"enabled,omitempty" key:"refused" why:"it decides on which volume the node's state lies"`
	// Catalogue entries that kubetend does not manage for EVE. You may list them under addons yourself.
	Without []string `json:"without,omitempty" key:"live,protects"`
}
