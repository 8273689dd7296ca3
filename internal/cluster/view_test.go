package cluster

import (
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// BenchmarkMemberStatus is the way from a list of Nodes to what status shows of them.
func BenchmarkMemberStatus(b *testing.B) {
	for _, count := range []int{100, 1000} {
		var nodes []any
		for i := range count {
			nodes = append(nodes, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("n", i)}, Spec: corev1.NodeSpec{PodCIDRs: []string{"10.0.0.0/24"}}})
		}
		b.Run(fmt.Sprint("nodes=", count), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				m := NewMirror()
				if err := errors.Join(m.nodes.Replace(nodes, ""), m.records.Replace([]any{&corev1.ConfigMap{}}, "")); err != nil {
					b.Fatal(err)
				}
				// An empty record is refused, but the Nodes come with that.
				if view, _ := m.View(); len(NewMemberStatus(view, nil).Members) != count {
					b.Fatal(len(view.Nodes))
				}
			}
		})
	}
}
