package cluster

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func parse[T any](t *testing.T, text string) *T {
	t.Helper()
	var value T
	if err := yaml.UnmarshalStrict([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return &value
}

func TestWhetherAPodRunsElsewhere(t *testing.T) {
	const (
		none   = "no other node"
		status = `status: {allocatable: {cpu: 2, pods: 110}, conditions: [{type: Ready, status: "True"}]}`
		tenant = "{metadata: {labels: {app: db}}, spec: {containers: [{name: a, ports: [{containerPort: 1, hostPort: 80}], resources: {requests: {cpu: 1}}}]}}"
		zoned  = "nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [ZONE]}]}]}}"
		shuns  = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, labelSelector: {matchLabels: {app: APP}}}]}}"
	)
	for name, c := range map[string]struct{ node, pod, volume, want string }{
		"a plain pod":             {},
		"a cordoned node":         {node: "unschedulable: true", want: none},
		"a taint":                 {node: "taints: [{key: a, effect: NoSchedule}]", want: none},
		"a taint it tolerates":    {node: "taints: [{key: a, effect: NoSchedule}]", pod: "tolerations: [{operator: Exists}]"},
		"a selector":              {pod: "nodeSelector: {zone: west}", want: none},
		"a selector that fits":    {pod: "nodeSelector: {zone: east}"},
		"the CPU that is left":    {pod: "containers: [{name: a, resources: {requests: {cpu: 1}}}]"},
		"more CPU":                {pod: "containers: [{name: a, resources: {requests: {cpu: 1001m}}}]", want: none},
		"a device":                {pod: "containers: [{name: a, resources: {requests: {example.com/gpu: 1}}}]", want: none},
		"a port that is taken":    {pod: "containers: [{name: a, ports: [{containerPort: 1, hostPort: 80}]}]", want: none},
		"a neighbour it avoids":   {pod: strings.Replace(shuns, "APP", "db", 1), want: none},
		"no such neighbour":       {pod: strings.Replace(shuns, "APP", "web", 1)},
		"a local volume":          {volume: "local: {path: /a}", want: "lies on this node"},
		"a volume in its zone":    {volume: strings.Replace(zoned, "ZONE", "west", 1), want: none},
		"a volume that goes with": {volume: strings.Replace(zoned, "ZONE", "east", 1)},
	} {
		other := newCandidate(*parse[corev1.Node](t, "{metadata: {name: n2, labels: {zone: east}}, spec: {"+c.node+"}, "+status+"}"))
		other.take(parse[corev1.Pod](t, tenant))
		volumes := []*corev1.PersistentVolume{parse[corev1.PersistentVolume](t, "spec: {"+c.volume+"}")}
		why := (&room{hosts: []*candidate{other}}).placeWith(parse[corev1.Pod](t, "spec: {"+c.pod+"}"), volumes)
		if (why == "") != (c.want == "") || !strings.Contains(why, c.want) {
			t.Errorf("%s: got %q, want %q", name, why, c.want)
		}
	}
}

func TestTwoPodsDoNotGetTheSameRoom(t *testing.T) {
	r := room{hosts: []*candidate{newCandidate(*parse[corev1.Node](t, `status: {allocatable: {pods: 1}, conditions: [{type: Ready, status: "True"}]}`))}}
	if first, second := r.placeWith(&corev1.Pod{}, nil), r.placeWith(&corev1.Pod{}, nil); first != "" || second == "" {
		t.Errorf("got %q and %q", first, second)
	}
}
