//go:build lab && e2e

package e2e

import (
	"fmt"

	"github.com/kubetend/kubetend/internal/addon/testdata/upstream"
)

// The catalogue's images cannot be had in the lab. With the helpers in this file
// a test does what their programs would, by writing status.

// stockUpstream puts the catalogue's downloads in /upstream.
func (h host) stockUpstream(longhorn string) {
	h.t.Helper()
	for name, version := range map[string]string{
		"longhorn.yaml": longhorn, "uninstall.yaml": "v1.9.1", "multus-daemonset.yml": "v4.2.4", "kubevirt-operator.yaml": "v1.7.3",
		"cdi-operator.yaml": "", "rbac.yaml": "", "cronjob.yaml": "", "kube-vip-cloud-controller.yaml": "",
		"sriovdp-daemonset.yaml": "", "sriov-cni-daemonset.yaml": "",
	} {
		data, genuine := upstream.File(h.t, name, version)
		if h.WriteFile("/upstream/"+name, string(data), 0o644); !genuine {
			h.t.Log("a stand-in serves as", name)
		}
	}
}

func longhornObject(kind, name, spec string) string {
	return fmt.Sprintf("apiVersion: longhorn.io/v1beta2\nkind: %s\nmetadata: {name: %s, namespace: longhorn-system}\nspec: %s", kind, name, spec)
}

// withoutControllers leaves the status of workloads to the test.
const withoutControllers = `components: {controllerManager: {args: {controllers: "*,bootstrapsigner,tokencleaner,-deployment,-daemonset,-job"}}}` + "\n"

// rollOut marks the Deployments and DaemonSets that a selector picks as rolled out.
func (h host) rollOut(selector string) {
	h.t.Helper()
	list := decode[struct {
		Items []struct {
			Kind     string
			Metadata struct {
				Namespace, Name string
				Generation      int
			}
			Spec   struct{ Replicas int }
			Status struct{ ObservedGeneration, ReadyReplicas, NumberReady int }
		}
	}](h, h.Run("kubectl", "get", "deployments,daemonsets", "-A", "--selector", selector, "-o", "json"))
	for _, w := range list.Items {
		status := `"desiredNumberScheduled":1,"currentNumberScheduled":1,"updatedNumberScheduled":1,"numberAvailable":1,"numberReady":1,"numberMisscheduled":0`
		if w.Kind == "Deployment" {
			status = fmt.Sprintf(`"replicas":%d,"updatedReplicas":%[1]d,"readyReplicas":%[1]d,"availableReplicas":%[1]d,
				"conditions":[{"type":"Available","status":"True"},{"type":"Progressing","status":"True","reason":"NewReplicaSetAvailable"}]`, w.Spec.Replicas)
		}
		if w.Status.ObservedGeneration != w.Metadata.Generation || w.Status.ReadyReplicas+w.Status.NumberReady == 0 {
			h.writeStatus(w.Metadata.Namespace, w.Kind+"/"+w.Metadata.Name, fmt.Sprintf(`{"observedGeneration":%d,%s}`, w.Metadata.Generation, status))
		}
	}
}

// operate rolls out an add-on's workloads until it is in the state.
func (h host) operate(name, state string, texts ...string) {
	h.t.Helper()
	h.eventually(fmt.Sprintf("%s to be %s with %q", name, state, texts), func() error {
		h.rollOut("kubetend.io/addon=" + name)
		return h.addon(name).is(state, texts...)
	})
}

// endUninstaller ends Longhorn's Job with the condition Complete or Failed.
func (h host) endUninstaller(condition string) {
	h.t.Helper()
	h.eventually("an uninstaller that has not ended", func() error {
		if r := h.Run("kubectl", "-n", "longhorn-system", "get", "job", "longhorn-uninstall", "-o", "jsonpath={.status.conditions}"); r.Code != 0 || r.Stdout != "" {
			return fmt.Errorf("%s", r)
		}
		return nil
	})
	const now = `"2026-01-01T00:00:00Z"`
	status := `"completionTime":` + now + `,"conditions":[{"type":"SuccessCriteriaMet","status":"True"}`
	if condition == "Failed" {
		status = `"conditions":[{"type":"FailureTarget","status":"True"}`
	}
	h.writeStatus("longhorn-system", "job/longhorn-uninstall", `{"startTime":`+now+","+status+`,{"type":"`+condition+`","status":"True","message":"as the test says"}]}`)
}
