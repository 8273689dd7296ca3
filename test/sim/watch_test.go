package sim

import (
	"context"
	"io"
	"net/http"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/framer"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
)

// watcher tells a client of the differences between the contents that it has last seen and those of now.
type watcher struct {
	apiTransport
	server    *machine
	pod       *staticPod
	selection selection
	seen      map[objectKey]kruntime.Object
	revision  int64
}

// watch keeps no history, so it sends a client that has missed a change back to the start.
func (t apiTransport) watch(ctx context.Context, server *machine, r apiRequest) *http.Response {
	data := t.groupOf(server).data
	w := &watcher{apiTransport: t, server: server, pod: server.pods[apiPod], selection: r.selection()}
	events, version := w.news(data), strconv.FormatInt(data.revision, 10)
	if from, _ := strconv.ParseInt(r.query.Get("resourceVersion"), 10, 64); r.query.Has("sendInitialEvents") {
		end := must(scheme.Scheme.New(r.kind))
		metaOf(end).SetResourceVersion(version)
		metaOf(end).SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
		events = append(events, watch.Event{Type: watch.Bookmark, Object: end})
	} else if events = nil; from < data.changes[r.resource] || from > data.revision {
		return respond(http.StatusGone, kruntime.ContentTypeProtobuf, marshal(&apierrors.NewResourceExpired("too old resource version").ErrStatus))
	}
	reader, writer := io.Pipe()
	t.running.Go(func() {
		defer writer.Close()
		defer context.AfterFunc(ctx, func() { reader.Close() })()
		w.send(ctx, framer.NewLengthDelimitedFrameWriter(writer), events)
	})
	response := respond(http.StatusOK, kruntime.ContentTypeProtobuf+";stream=watch", nil)
	response.Body = reader
	return response
}

// send ends with the server. Without a quorum, or behind a partition, it only falls silent.
func (w *watcher) send(ctx context.Context, frames io.Writer, events []watch.Event) {
	for {
		for _, e := range events {
			frame := metav1.WatchEvent{Type: string(e.Type), Object: kruntime.RawExtension{Raw: marshal(e.Object)}}
			if _, err := frames.Write(must(frame.Marshal())); err != nil {
				return
			}
		}
		var changed <-chan struct{}
		err := w.observe(func() error {
			if events, changed = nil, w.changed; w.server.pods[apiPod] != w.pod {
				return errRefused
			}
			if r := w.replicaOf(w.server); r != nil && reaches(w.host, w.server) {
				events = w.news(r.data)
			}
			return nil
		})
		if err != nil || ctx.Err() != nil {
			return
		}
		if events == nil {
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	}
}

func (w *watcher) news(c *contents) (events []watch.Event) {
	if w.seen != nil && w.revision == c.changes[w.selection.resource] {
		return nil
	}
	now := w.selection.of(c)
	for _, key := range sortedKeys(w.seen) {
		if now[key] == nil {
			events = append(events, watch.Event{Type: watch.Deleted, Object: w.seen[key]})
		}
	}
	for _, key := range sortedKeys(now) {
		if old := w.seen[key]; old == nil {
			events = append(events, watch.Event{Type: watch.Added, Object: now[key]})
		} else if old != now[key] {
			events = append(events, watch.Event{Type: watch.Modified, Object: now[key]})
		}
	}
	w.seen, w.revision = now, c.changes[w.selection.resource]
	return events
}
