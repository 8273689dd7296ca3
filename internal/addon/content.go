package addon

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubetend/kubetend/internal/addon/catalog"
	"github.com/kubetend/kubetend/internal/addon/live"
	"github.com/kubetend/kubetend/internal/addon/source"
	"github.com/kubetend/kubetend/internal/cluster/kube"
)

// chunkSize is a little less than a Secret can hold.
const chunkSize = 900 << 10

// ref names a package in the cluster. That is kept in Secrets, since manifests may hold some.
type ref struct {
	// Revision stands for the package's inputs, and Content for its bytes.
	Revision string `json:"revision"`
	Content  string `json:"content"`
	Chunks   int    `json:"chunks"`
}

func refOf(revision string, data []byte) ref {
	return ref{revision, fmt.Sprintf("%.12x", sha256.Sum256(data)), (len(data) + chunkSize - 1) / chunkSize}
}

func (r ref) chunk(i int) string { return fmt.Sprint(contentPrefix, r.Content, ".", i) }

func listContent(ctx context.Context, s *live.Session) ([]*live.Object, error) {
	return s.List(ctx, live.Query{APIVersion: "v1", Kind: "Secret", Namespace: metav1.NamespaceSystem, Selector: boardLabel})
}

func (r ref) among(chunks []*live.Object) bool {
	for i := range r.Chunks {
		if live.Named(chunks, r.chunk(i)) == nil {
			return false
		}
	}
	return true
}

// store writes those of the package's chunks that are not among the given ones.
func (r ref) store(ctx context.Context, s *live.Session, data []byte, chunks []*live.Object) error {
	for i, chunk := range slices.Collect(slices.Chunk(data, chunkSize)) {
		if live.Named(chunks, r.chunk(i)) != nil {
			continue
		}
		o := boardObject("Secret", r.chunk(i))
		o.Object["immutable"], o.Object["data"] = true, live.Fields{"chunk": chunk}
		if _, err := s.Put(ctx, o); err != nil && !apierrors.IsAlreadyExists(err) {
			return fmt.Errorf("write the Secret %s: %w", o.GetName(), err)
		}
	}
	return nil
}

func (r ref) fetch(ctx context.Context, connect kube.Connect) (catalog.Package, error) {
	api, err := connect()
	if err != nil {
		return catalog.Package{}, err
	}
	var data []byte
	for i := range r.Chunks {
		secret, err := api.CoreV1().Secrets(metav1.NamespaceSystem).Get(ctx, r.chunk(i), metav1.GetOptions{})
		if err != nil {
			return catalog.Package{}, err
		}
		data = append(data, secret.Data["chunk"]...)
	}
	if refOf(r.Revision, data) != r {
		return catalog.Package{}, fmt.Errorf("the Secrets %s%s.* are damaged; delete them", contentPrefix, r.Content)
	}
	return source.Expand[catalog.Package](data)
}

// collect deletes the lists of nodes that are gone, and the content that nothing refers to.
func (b board) collect(ctx context.Context, s *live.Session, servers []string) error {
	used := map[string]bool{}
	for _, r := range b.records {
		used[r.Applied.Content] = true
	}
	for node, list := range b.lists {
		for _, e := range list {
			used[e.Content] = true
		}
		if !slices.Contains(servers, node) {
			if err := b.takeDown(ctx, s, listPrefix+node); err != nil {
				return err
			}
		}
	}
	chunks, err := listContent(ctx, s)
	for _, chunk := range chunks {
		if content, _, _ := strings.Cut(strings.TrimPrefix(chunk.GetName(), contentPrefix), "."); !used[content] && err == nil {
			err = s.Delete(ctx, chunk)
		}
	}
	return err
}
