package kube

import (
	"context"
	"math"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// Follow keeps a store up to date until ctx is done. It connects anew for each
// request, so it outlasts a change of the credentials.
func Follow(ctx context.Context, connect Connect, source func(*Connection) *cache.ListWatch, kind runtime.Object, into cache.ReflectorStore) {
	lister := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			api, err := connect()
			if err != nil {
				return nil, err
			}
			return source(api).ListWithContext(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			api, err := connect()
			if err != nil {
				return nil, err
			}
			return source(api).WatchWithContext(ctx, options)
		},
	}
	// The usual back-off would leave routes stale for a minute after an outage.
	backoff := wait.Backoff{Duration: 500 * time.Millisecond, Factor: 2, Jitter: 1, Cap: 4 * time.Second, Steps: math.MaxInt32}
	// A reflector that is backing off does not notice that ctx is done. It then ends without touching the store.
	go cache.NewReflectorWithOptions(lister, kind, into, cache.ReflectorOptions{Backoff: &backoff}).RunWithContext(ctx)
	<-ctx.Done()
}
