package config

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"time"

	"github.com/kubetend/kubetend/internal/base/layout"
)

// Default returns the config of a node without files. Version, Name and Role are
// empty: they depend on the host and its token.
//
// The default of a new key goes in [addedDefaults].
func Default() Config {
	c := addedDefaults()
	c.APIVersion, c.Kind, c.Distribution = APIVersion, Kind, Kubeadm
	c.Join.Watchdog.Stall, c.Join.Watchdog.Attempts = Duration(3*time.Minute), 3
	c.Network.PodCIDRs = []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")}
	c.Network.ServiceCIDRs = []netip.Prefix{netip.MustParsePrefix("10.96.0.0/12")}
	c.Network.DNSDomain, c.Network.CNI = "cluster.local", CNIBridge
	c.API.Port = 6443
	c.Runtime.Start = Containerd
	c.Backup.Schedule, c.Backup.Keep, c.Backup.Dir = "0 */6 * * *", 8, layout.BackupDir
	c.Hooks.Timeout = Duration(2 * time.Minute)
	c.Reload = ReloadAuto
	return c
}

// encode returns the JSON form of a value that is known to have one.
func encode(v any) []byte {
	data, err := json.Marshal(v)
	if err != nil {
		panic(fmt.Sprintf("config: encode %T: %v", v, err))
	}
	return data
}
