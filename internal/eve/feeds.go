package eve

import (
	"context"
	"sync"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/eve/pubsub"
	"github.com/kubetend/kubetend/internal/eve/topic"
)

// The problems of topics.
const (
	CodeTopicAwaited    problem.Code = "eve-topic-awaited"
	CodeTopicBroken     problem.Code = "eve-topic-broken"
	CodeVersionRefused  problem.Code = "eve-version-refused"
	CodeOverrideRefused problem.Code = "eve-override-refused"
)

// feeds has the newest value of each topic.
type feeds struct {
	mu     sync.Mutex
	topics topic.Set
	// unread counts the topics that have not been read yet. No publisher can delay the first read for long.
	unread sync.WaitGroup
}

const feedCount = 4

func (f *feeds) follow(ctx context.Context) {
	var wg sync.WaitGroup
	wg.Go(func() { feed(ctx, f, &f.topics.Info) })
	wg.Go(func() { feed(ctx, f, &f.topics.Config) })
	wg.Go(func() { feed(ctx, f, &f.topics.Status) })
	wg.Go(func() { feed(ctx, f, &f.topics.Kube) })
	wg.Wait()
}

func feed[R topic.Record](ctx context.Context, f *feeds, into *topic.Value[R]) {
	var record R
	markRead := sync.OnceFunc(f.unread.Done)
	defer markRead()
	record.Topic().Follow(ctx, tick, func(reading pubsub.Reading) {
		f.mu.Lock()
		defer f.mu.Unlock()
		*into = topic.Decode[R](reading)
		markRead()
	})
}

func (f *feeds) read() topic.Set {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.topics
}

func awaitedTopics(topics topic.Set) error {
	p := failing(CodeTopicAwaited, "waiting for the device's name and ID in "+topics.Info.Record.Topic().String(),
		"check that the device is onboarded, and has had a config from its controller")
	if err := topics.Info.Err; err != nil {
		p.Evidence = err.Error()
	}
	return p
}

func (s *Source) topicsCheck() upkeep.Check {
	return upkeep.Check{Name: "eve-topics", Every: tick, Grace: grace, Detect: func(context.Context) error {
		var found problem.List
		if err := s.feeds.read().Err(); err != nil {
			found = append(found, *failing(CodeTopicBroken, err.Error(), "see the log of the agent that publishes it; its last good record stays in force"))
		}
		r, _ := s.current()
		if v := r.Version; v.Admitted != v.Target {
			found = append(found, *failing(CodeVersionRefused, "the override of k3s's version is not in force: "+v.Refusal+v.Failure, "set another on the controller, or none"))
		}
		if r.OverrideRefusal != "" {
			found = append(found, *failing(CodeOverrideRefused, overrideFile+" is not in force: "+r.OverrideRefusal, "correct it on the controller"))
		}
		if found == nil {
			return nil
		}
		return found
	}}
}
