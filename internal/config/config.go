package config

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/netip"
	"time"

	"github.com/kubetend/kubetend/internal/layout"
)

// Default returns what an absent config means. Version, Name and Role are
// empty: they depend on the host and its token.
func Default() Config {
	return Config{Node: Node{
		APIVersion:   APIVersion,
		Kind:         Kind,
		Distribution: Kubeadm,
		Join:         Join{Watchdog: Watchdog{Stall: Duration(3 * time.Minute), Attempts: 3}},
		Network: Network{
			PodCIDRs:     []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")},
			ServiceCIDRs: []netip.Prefix{netip.MustParsePrefix("10.96.0.0/12")},
			DNSDomain:    "cluster.local",
			CNI:          CNIBridge,
		},
		API:     API{Port: 6443},
		Runtime: Runtime{Start: Containerd},
		Backup:  Backup{Schedule: "0 */6 * * *", Keep: 8, Dir: layout.BackupDir},
		Hooks:   Hooks{Timeout: Duration(2 * time.Minute)},
		Reload:  ReloadAuto,
	}}
}

// Digest identifies the config's content, secrets included. It does not depend
// on how the files were spelled or split.
func (c Config) Digest() string {
	sum := sha256.Sum256(encode(c))
	return hex.EncodeToString(sum[:])
}

// UnmarshalJSON undoes any indentation that the documents were stored with.
func (d *Documents) UnmarshalJSON(data []byte) error {
	type fieldsOnly Documents
	return json.Unmarshal(encode(json.RawMessage(data)), (*fieldsOnly)(d))
}

// encode returns the JSON form of a value that is known to have one.
func encode(v any) []byte {
	data, err := json.Marshal(v)
	if err != nil {
		panic(fmt.Sprintf("config: encode %T: %v", v, err))
	}
	return data
}
