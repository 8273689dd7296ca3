//go:build lab

package e2e

func (h host) node(path string) string {
	h.t.Helper()
	return h.kubectl("get", "node", "n1", "-o", "jsonpath="+path)
}

func metadata(h host) {
	const path = "{.metadata.labels.site}|{.metadata.labels.theirs}|{.metadata.annotations.note}|{.spec.taints[*].key}"
	h.kubectl("label", "node", "n1", "theirs=kept")
	h.kubectl("taint", "node", "n1", "theirs:PreferNoSchedule")
	children := h.status().children()

	const config = "labels: {site: north}\nannotations: {note: '$(a) \"b\"'}\ntaints: [{key: edge, effect: NoSchedule}]\n"
	h.want(h.withConfig(config, "plan"), 0, "labels.site", "update")
	h.equal("the Node after a plan", h.node(path), "|kept||theirs")
	h.apply(config)
	h.equal("the Node", h.node(path), `north|kept|$(a) "b"|theirs edge`)
	h.kubectl("-n", "kube-system", "rollout", "status", "deployment/coredns", "--timeout", waitTimeout.String())

	h.apply("")
	h.equal("the Node", h.node(path), "|kept||theirs")
	h.equal("children", h.status().children(), children)
	h.empty("hooks", h.hooked())
}

func newName(h host) {
	h.apply("api: {extraSANs: [edge.example.com]}")
	h.kubectl("--tls-server-name", "edge.example.com", "get", "nodes")
	h.want(h.withConfig("network: {serviceCIDRs: [10.200.0.0/16]}", "apply"), 2, "serviceCIDRs cannot change")
}
