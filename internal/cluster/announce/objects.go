package announce

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/terminal"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
)

const conditionType corev1.NodeConditionType = "KubetendProblem"

const (
	codeSeparator = ", "
	// maxMessage is what the API of events.k8s.io allows.
	maxMessage = 1024
)

// Target is a node's Node. A kubelet's rights are enough for all that is done to it.
type Target struct {
	API            kube.API
	Name, Instance string
}

// condition returns kubetend's, which is zero if the Node has none.
func (t Target) condition(ctx context.Context) (corev1.NodeCondition, error) {
	node, err := t.API.CoreV1().Nodes().Get(ctx, t.Name, metav1.GetOptions{})
	if err != nil {
		return corev1.NodeCondition{}, fmt.Errorf("read Node %s: %w", t.Name, err)
	}
	if node.Labels[cluster.InstanceLabel] != t.Instance {
		return corev1.NodeCondition{}, fmt.Errorf("the Node %s is not this host's", t.Name)
	}
	if i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == conditionType }); i >= 0 {
		return node.Status.Conditions[i], nil
	}
	return corev1.NodeCondition{}, nil
}

// codesIn passes over what is no code, as anyone with the right may have written the message.
func codesIn(c corev1.NodeCondition) (codes []problem.Code) {
	named := strings.Split(c.Message, codeSeparator)
	for _, e := range problem.Explanations() {
		if slices.Contains(named, string(e.Code)) {
			codes = append(codes, e.Code)
		}
	}
	return codes
}

func conditionFor(codes []problem.Code) corev1.NodeCondition {
	if len(codes) == 0 {
		return corev1.NodeCondition{Type: conditionType, Status: corev1.ConditionFalse, Reason: "NoProblems", Message: "kubetend has found no problems"}
	}
	names := make([]string, len(codes))
	for i, code := range codes {
		names[i] = string(code)
	}
	return corev1.NodeCondition{Type: conditionType, Status: corev1.ConditionTrue, Reason: "ProblemsFound", Message: strings.Join(names, codeSeparator)}
}

// setCondition writes only if something differs.
func (t Target) setCondition(ctx context.Context, have, want corev1.NodeCondition) error {
	if want.Status == have.Status && want.Reason == have.Reason && want.Message == have.Message {
		return nil
	}
	want.LastHeartbeatTime, want.LastTransitionTime = metav1.Now(), have.LastTransitionTime
	if want.Status != have.Status {
		want.LastTransitionTime = want.LastHeartbeatTime
	}
	// The server merges conditions by their type, so the others cannot be touched.
	patch, err := json.Marshal(map[string]map[string][]corev1.NodeCondition{"status": {"conditions": {want}}})
	if err == nil {
		_, err = t.API.CoreV1().Nodes().Patch(ctx, t.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager}, "status")
	}
	if err != nil {
		return fmt.Errorf("set the condition of Node %s: %w", t.Name, err)
	}
	return nil
}

// Unmark takes from the Node what says that kubetend keeps it. The label goes first, as the condition is written only with that.
func (t Target) Unmark(ctx context.Context) error {
	nodes, options := t.API.CoreV1().Nodes(), metav1.PatchOptions{FieldManager: kube.FieldManager}
	_, err := nodes.Patch(ctx, t.Name, types.MergePatchType, fmt.Appendf(nil, `{"metadata": {"labels": {%q: null}}}`, cluster.InstanceLabel), options)
	if err == nil {
		patch := fmt.Appendf(nil, `{"status": {"conditions": [{"type": %q, "$patch": "delete"}]}}`, conditionType)
		_, err = nodes.Patch(ctx, t.Name, types.StrategicMergePatchType, patch, options, "status")
	}
	if err != nil {
		return fmt.Errorf("change Node %s: %w", t.Name, err)
	}
	return nil
}

func (t Target) createEvent(ctx context.Context, n news) error {
	kind, reason := corev1.EventTypeWarning, "ProblemFound"
	if n.gone {
		kind, reason = corev1.EventTypeNormal, "ProblemResolved"
	}
	// With a name that follows from the news, a reply that is lost makes no second Event.
	sum := fnv.New32a()
	fmt.Fprint(sum, n.code, n.gone)
	_, err := t.API.CoreV1().Events(metav1.NamespaceDefault).Create(ctx, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("%s.%x%08x", t.Name, uint64(n.last.UnixNano()), sum.Sum32())},
		// kubelet too gives the name as the UID, and 'kubectl describe node' looks for that.
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: t.Name, UID: types.UID(t.Name)},
		Type:           kind, Reason: reason, Message: clip(terminal.Plain(string(n.code) + ": " + n.text)),
		Count: n.count, FirstTimestamp: metav1.NewTime(n.first), LastTimestamp: metav1.NewTime(n.last),
		Source:              corev1.EventSource{Component: kube.FieldManager, Host: t.Name},
		ReportingController: kube.FieldManager, ReportingInstance: t.Name,
	}, metav1.CreateOptions{FieldManager: kube.FieldManager})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("create an Event: %w", err)
	}
	return nil
}

func clip(text string) string {
	const more = "…"
	if len(text) <= maxMessage {
		return text
	}
	return strings.ToValidUTF8(text[:maxMessage-len(more)], "") + more
}
