package config

import "testing"

const noAddress = "invalid AddrPort"

func TestMonitoringAddress(t *testing.T) {
	for text, want := range map[string]string{
		"":                                       "127.0.0.1:10270",
		"monitoring: {logFormat: json}":          "127.0.0.1:10270",
		"monitoring: {listen: off}":              noAddress,
		"monitoring: {listen: '0.0.0.0:9000'}":   "0.0.0.0:9000",
		"monitoring: {listen: '[fd00::1]:9000'}": "[fd00::1]:9000",
	} {
		if got := mustParse(t, head+text).Monitoring.Address().String(); got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

func TestMonitoringFaults(t *testing.T) {
	for text, fault := range map[string]string{
		"monitoring: {listen: 9000}":                                                               "not an IP address and a port",
		"monitoring: {listen: 'localhost:9000'}":                                                   "not an IP address and a port",
		"monitoring: {listen: '127.0.0.1:0'}":                                                      "not an IP address and a port",
		"monitoring: {listen: '127.0.0.1:65536'}":                                                  "not an IP address and a port",
		"monitoring: {listen: '127.0.0.1:10250'}":                                                  "port 10250 is one of Kubernetes's",
		"monitoring: {listen: '127.0.0.1:7443'}\napi: {port: 7443}":                                "port 7443 is one of Kubernetes's",
		"monitoring: {listen: '[::1]:9000'}\ncomponents: {kubelet: {args: {port: 9000}}}":          "port 9000 is one of Kubernetes's",
		"monitoring: {listen: '[::1]:9000'}\ncomponents: {scheduler: {args: {secure-port: 9000}}}": "port 9000 is one of Kubernetes's",
		"monitoring: {logFormat: xml}":                                                             "json",
	} {
		_, err := testLoader().Parse("node.yaml", []byte(head+text), "")
		wantFault(t, err, fault)
	}
}

// Such a config was valid before there were endpoints.
func TestTheDefaultPortGivesWayToAComponent(t *testing.T) {
	c := mustParse(t, head+"api: {port: 10270}")
	if address := c.MonitoringInForce().Address(); address.IsValid() {
		t.Errorf("listens at %s", address)
	}
}

func TestMonitoringIsReadFromAFaultyConfig(t *testing.T) {
	const faults = "proxy: {httpFile: /not/mounted/yet}\nlabels: 3\n"
	for text, want := range map[string]Monitoring{
		faults + "monitoring: {listen: '127.0.0.1:9000', logFormat: json}": {"127.0.0.1:9000", LogJSON},
		faults + "monitoring: {listen: off}":                               {Listen: listenOff},
		faults + "monitoring: {listen: '127.0.0.1:6443'}":                  {Listen: listenOff},
		"monitoring: {listen":                                              {},
	} {
		if got := testLoader().Monitoring(configDir(t, map[string]string{"node.yaml": head + text})); got != want {
			t.Errorf("%q: got %+v, want %+v", text, got, want)
		}
	}
}
