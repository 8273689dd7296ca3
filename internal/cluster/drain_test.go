package cluster

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubetend/kubetend/internal/cluster/kube"
)

func TestDrainSparesOnlyPodsThatWouldComeBack(t *testing.T) {
	pod := func(name, version, kind, owner string, phase corev1.PodPhase) corev1.Pod {
		p := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: name, UID: types.UID(name)}, Status: corev1.PodStatus{Phase: phase}}
		if owner != "" {
			p.OwnerReferences = []metav1.OwnerReference{{APIVersion: version, Kind: kind, Name: owner, Controller: new(true)}}
		}
		return p
	}
	static := pod("static", "v1", "Node", "n1", corev1.PodRunning)
	static.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: ""}
	pods := corev1.PodList{Items: []corev1.Pod{
		static,
		pod("daemon", "apps/v1", "DaemonSet", "there", corev1.PodRunning),
		pod("ended", "apps/v1", "DaemonSet", "there", corev1.PodFailed),
		pod("orphan", "apps/v1", "DaemonSet", "gone", corev1.PodRunning),
		pod("namesake", "apps.example/v1", "DaemonSet", "there", corev1.PodRunning),
		pod("bare", "", "", "", corev1.PodRunning),
		pod("guarded", "apps/v1", "ReplicaSet", "there", corev1.PodRunning),
	}}

	evicted, err := drainOnce(t, pods, false)
	if got := strings.Join(evicted, " "); got != "ended orphan namesake bare guarded" {
		t.Errorf("evicted %s", got)
	}
	if err == nil || !strings.Contains(err.Error(), "1, such as a/guarded (needs 2)") {
		t.Errorf("got %v", err)
	}
}

func TestARestartEvictsOnlyPodsThatComeBackWhole(t *testing.T) {
	var pods corev1.PodList
	for name, spec := range map[string]string{
		"free":    "",
		"scratch": "volumes: [{name: a, emptyDir: {}}, {name: b, persistentVolumeClaim: {claimName: one}}]",
		"sharing": "volumes: [{name: a, persistentVolumeClaim: {claimName: one}}, {name: b, persistentVolumeClaim: {claimName: two}}]",
		"chained": "volumes: [{name: b, persistentVolumeClaim: {claimName: two}}]",
		"local":   "containers: [{name: a, imagePullPolicy: Never}]",
		"pinned":  "nodeSelector: {kubernetes.io/hostname: n1}",
		"Job":     "",
	} {
		pods.Items = append(pods.Items, *parse[corev1.Pod](t, fmt.Sprintf(
			"{metadata: {namespace: a, name: %s, uid: %[1]s, ownerReferences: [{kind: %[1]s, controller: true}]}, spec: {%s}}", name, spec)))
	}
	if evicted, err := drainOnce(t, pods, true); err != nil || strings.Join(evicted, " ") != "free" {
		t.Errorf("evicted %v, %v", evicted, err)
	}
}

// drainOnce takes one step on n1, in a cluster where n2 has room and a budget guards the pod "guarded".
func drainOnce(t *testing.T, pods corev1.PodList, returning bool) (evicted []string, err error) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /api/v1/pods", func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(pods) })
	for path, answer := range map[string]string{
		"/apis/apps/v1/namespaces/a/daemonsets/there":     "{}",
		"/api/v1/namespaces/a/persistentvolumeclaims/{a}": `{"spec": {"volumeName": "v"}}`,
		"/api/v1/persistentvolumes/v":                     "{}",
		"/api/v1/nodes":                                   `{"items": [{"metadata": {"name": "n2"}, "status": {"allocatable": {"pods": "9"}, "conditions": [{"type": "Ready", "status": "True"}]}}]}`,
	} {
		mux.HandleFunc("GET "+path, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, answer) })
	}
	mux.HandleFunc("POST /api/v1/namespaces/a/pods/{name}/eviction", func(w http.ResponseWriter, r *http.Request) {
		if evicted = append(evicted, r.PathValue("name")); r.PathValue("name") == "guarded" {
			w.WriteHeader(http.StatusTooManyRequests)
			fmt.Fprint(w, `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": 429, "details": {"causes": [{"reason": "DisruptionBudget", "message": "needs 2"}]}}`)
		}
	})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		mux.ServeHTTP(w, r)
	}))
	defer server.Close()
	api, err := kube.Dial(server.URL, nil, "")
	if err != nil {
		t.Fatal(err)
	}
	err = (&Drain{Returning: returning, Notice: func(string) {}}).Step(t.Context(), api, Node{Name: "n1"})
	return evicted, err
}
