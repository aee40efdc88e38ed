// Package kubewake subscribes a controller-runtime controller to the stream sink of kubewake.
package kubewake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

const (
	defaultAddress     = "127.0.0.1:7474"
	defaultMaxWait     = 10 * time.Second
	defaultRepeatAfter = 5 * time.Second
)

// Manager is the part of a controller-runtime manager that a Source uses.
type Manager interface {
	GetCache() cache.Cache
	GetScheme() *runtime.Scheme
}

// Source puts kubewake's requests for one kind on a controller's queue. Pass it to the builder's WatchesRawSource.
type Source struct {
	// Kind is what the controller reconciles, written as for kubectl. It is required.
	Kind string

	// Rules names the rules and waits whose requests are wanted. The default is all that target Kind.
	Rules []string

	// Address is "host:port", an http or https URL, or "unix:" and a socket's path. The default is 127.0.0.1:7474.
	Address string

	// TokenFile holds the bearer token, if kubewake wants one. It is read anew for each connection.
	TokenFile string

	// WaitFor lists kinds that the reconciler reads from the manager's cache, in the Go types that it reads them in.
	// A rule's request that such an object caused is held until the cache has caught up with that change.
	// A wait's request is enqueued at once, and again as the cache of each of these kinds gets as far as kubewake had.
	// List only what is cached anyway: as for any reader, the cache starts to watch a kind when it is first asked.
	WaitFor []client.Object

	// Manager owns that cache. WaitFor requires it.
	Manager Manager

	// MaxWait is how long the cache may be behind before that is logged and the request is enqueued anyway.
	// The request comes again when the cache catches up, however late. The default is 10 s.
	MaxWait time.Duration

	// RepeatAfter is when a request is enqueued once more, for the sake of the cached kinds that WaitFor does not list.
	// The default is 5 s. A negative time is never, which suits a reconciler that reads only from the API server.
	RepeatAfter time.Duration

	pace pace // tests shorten it
}

var _ source.Source = Source{}

// Start checks the settings and returns at once. Until ctx ends it keeps a connection to kubewake, which need not
// be up yet.
func (s Source) Start(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	if s.Kind == "" {
		return errors.New("kubewake: Source.Kind is empty: name the kind that the controller reconciles")
	}
	if s.MaxWait < 0 {
		return fmt.Errorf("kubewake: Source.MaxWait is negative: %s", s.MaxWait)
	}
	// The source knows better than the server which requests need a repeat.
	query := url.Values{"kind": {s.Kind}, "rule": s.Rules, "repeat": {"false"}}
	stream, err := newStream(cmp.Or(s.Address, defaultAddress), query, s.TokenFile, cmp.Or(s.pace, defaultPace))
	if err != nil {
		return fmt.Errorf("kubewake: Source.Address: %w", err)
	}
	gate, err := newGate(s, func(r request) { enqueue(queue, r) }, stream.restart)
	if err != nil {
		return fmt.Errorf("kubewake: Source.WaitFor: %w", err)
	}
	ctx = log.IntoContext(ctx, log.FromContext(ctx).WithName("kubewake").WithValues("kind", s.Kind))
	go stream.follow(ctx, func(r request) { gate.admit(ctx, r) })
	return nil
}

// String names the source in the controller's log.
func (s Source) String() string {
	return "kubewake source: " + s.Kind
}

// enqueue puts a catch-up behind live requests, as controller-runtime does with an informer's first list.
func enqueue(queue workqueue.TypedRateLimitingInterface[reconcile.Request], r request) {
	item := reconcile.Request{NamespacedName: r.Target.key()}
	if prioritized, ok := queue.(priorityqueue.PriorityQueue[reconcile.Request]); ok && r.Cause.CatchUp {
		prioritized.AddWithOpts(priorityqueue.AddOpts{Priority: ptr.To(handler.LowPriority)}, item)
		return
	}
	queue.Add(item)
}
