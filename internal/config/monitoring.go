package config

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
)

const (
	defaultListen = "127.0.0.1:10270"
	listenOff     = "off"
)

// LogFormat names one of slog's handlers.
type LogFormat string

// LogJSON is the format that is not the default.
const LogJSON LogFormat = "json"

// Address returns where to listen. It is not valid if the endpoints are off.
func (m Monitoring) Address() netip.AddrPort {
	address, _ := netip.ParseAddrPort(cmp.Or(m.Listen, defaultListen))
	return address
}

// Monitoring reads only the monitoring section, as far as it can be read: a node that
// cannot start is the one most worth watching. [Loader.Load] reports the faults.
func (l Loader) Monitoring(file, dropInDir string) Monitoring {
	d, n := gatherPresent(file, dropInDir), Default().Node
	if err := d.unmarshal(nil, &n); err != nil {
		return Monitoring{}
	}
	return Config{Node: n}.MonitoringInForce()
}

// MonitoringInForce switches off endpoints that would take a component's port.
// In a valid config, only the default address can collide like that.
func (c Config) MonitoringInForce() Monitoring {
	if message, _ := listenFault(c); message != "" {
		c.Monitoring.Listen = listenOff
	}
	return c.Monitoring
}

func (d *draft) checkMonitoring(c Config) {
	if message, fix := listenFault(c); message != "" && c.Monitoring.Listen != "" {
		d.fault(keys("monitoring.listen"), message, fix)
	}
}

func listenFault(c Config) (message, fix string) {
	switch address := c.Monitoring.Address(); {
	case c.Monitoring.Listen == listenOff:
	case address.Port() == 0:
		return "not an IP address and a port", `write one such as 127.0.0.1:10270 or "[::]:10270", or "off"`
	// At a boot the daemon would take the port first, and keep the component down.
	case slices.ContainsFunc(listenersOf(c), func(l listener) bool { return l.port == int(address.Port()) }):
		return fmt.Sprintf("port %d is one of Kubernetes's on this node", address.Port()), "choose another"
	}
	return "", ""
}
