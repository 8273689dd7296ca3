package kubeadm

import (
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubetend/kubetend/internal/host/cri"
)

func TestOnlyADeadHoldersLeaseIsOrphaned(t *testing.T) {
	renewed := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	before, after := renewed.Add(-time.Minute), renewed.Add(time.Minute)
	for _, c := range []struct {
		name, holder string
		container    cri.Container
		want         bool
	}{
		{"its holder has exited", "n1_a", cri.Container{Name: scheduler, Exited: true, Created: before}, true},
		{"a later run waits for it", "n1_a", cri.Container{Name: scheduler, Running: true, Created: after}, true},
		{"only another component runs", "n1_a", cri.Container{Name: etcd, Running: true, Created: before}, true},
		{"its holder runs", "n1_a", cri.Container{Name: scheduler, Running: true, Created: before}, false},
		{"it is another host's", "n10_a", cri.Container{}, false},
		{"it is free", "", cri.Container{}, false},
	} {
		lease := &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Name: scheduler},
			Spec:       coordinationv1.LeaseSpec{HolderIdentity: &c.holder, RenewTime: new(metav1.NewMicroTime(renewed))},
		}
		if got := orphaned(lease, "n1", []cri.Container{c.container}); got != c.want {
			t.Errorf("%s: got %v", c.name, got)
		}
	}
}
