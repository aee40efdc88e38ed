package kubewake

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// A progress follows how far one informer has got, and enqueues a request again when the informer has seen all that
// kubewake had. An event handler tells it, since a handler is called after the store has changed. The informer's own
// LastSyncResourceVersion runs ahead of the store.
type progress struct {
	cache   cache.Cache
	object  client.Object // an empty one, of the informer's Go type
	maxWait time.Duration
	enqueue func(request)

	registering sync.Mutex
	informer    cache.Informer // nil until a request needs it

	mu        sync.Mutex
	version   string // that of the last event
	late      string // the lowest version that an event out of order has replaced since the last poll
	awaited   map[identity]*awaited
	isPolling bool
}

type awaited struct {
	request  request
	version  string
	deadline time.Time
	reached  bool
}

// await must come before the request's first enqueue, or the informer could catch up unnoticed between the two.
func (p *progress) await(ctx context.Context, r request, version string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.awaited == nil {
		p.awaited = map[identity]*awaited{}
	}
	if earlier := p.awaited[r.Target]; earlier != nil && !earlier.reached {
		// The two merge, and neither may be released sooner or with a lower priority for that.
		r.Cause.CatchUp = r.Cause.CatchUp && earlier.request.Cause.CatchUp
		if earlier.version == "" || isAtLeast(earlier.version, version) {
			version = earlier.version
		}
	}
	p.awaited[r.Target] = &awaited{r, version, time.Now().Add(p.maxWait), isAtLeast(p.version, version)}
	if !p.isPolling {
		p.isPolling = true
		// Apart from the polling, so that the deadline holds even while discovery hangs.
		go p.register(ctx)
		go func() { _ = wait.PollUntilContextCancel(ctx, pollInterval, false, p.poll) }()
	}
}

// poll enqueues what is due, and says whether nothing is left.
func (p *progress) poll(context.Context) (bool, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	for target, a := range p.awaited {
		expired := now.After(a.deadline)
		arrived := !a.reached && (expired || isAtLeast(p.version, a.version))
		// A request stays until its deadline for this. In a relist, or in a cache with an informer for each namespace,
		// a later version does not show that every earlier one has come.
		if arrived || isAtLeast(a.version, p.late) {
			p.enqueue(a.request)
		}
		a.reached = a.reached || arrived
		if expired {
			delete(p.awaited, target)
		}
	}
	p.late, p.isPolling = "", len(p.awaited) > 0
	if !p.isPolling {
		p.awaited = nil
	}
	return !p.isPolling, nil
}

// register adds the event handler, unless the running informer has it.
func (p *progress) register(ctx context.Context) {
	p.registering.Lock()
	defer p.registering.Unlock()
	if p.informer != nil && !p.informer.IsStopped() {
		return
	}
	informer, err := p.cache.GetInformer(ctx, p.object, cache.BlockUntilSynced(false))
	if err == nil {
		var handler toolscache.ResourceEventHandlerRegistration
		if handler, err = informer.AddEventHandler(p); err == nil {
			p.informer = informer
			context.AfterFunc(ctx, func() { _ = informer.RemoveEventHandler(handler) })
			return
		}
	}
	if ctx.Err() == nil {
		log.FromContext(ctx).Error(err, "Cannot follow the cache; reconciling again after MaxWait instead")
	}
}

func (p *progress) OnAdd(object any, isInInitialList bool) {
	version := versionOf(object)
	p.mu.Lock()
	defer p.mu.Unlock()
	// The first list comes in no order, but a read of the cache waits for all of it.
	if !isInInitialList || !isAtLeast(p.version, version) {
		p.observe(version, version)
	}
}

func (p *progress) OnUpdate(before, after any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// A resync changes nothing.
	if versionOf(before) != versionOf(after) {
		p.observe(versionOf(before), versionOf(after))
	}
}

func (p *progress) OnDelete(object any) {
	if tombstone, ok := object.(toolscache.DeletedFinalStateUnknown); ok {
		object = tombstone.Obj
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.observe(versionOf(object), versionOf(object))
}

func (p *progress) observe(replaced, version string) {
	if isAtLeast(p.version, version) && p.isPolling && !isAtLeast(replaced, p.late) {
		p.late = replaced
	}
	p.version = version
}

func versionOf(object any) string {
	if object, ok := object.(client.Object); ok {
		return object.GetResourceVersion()
	}
	return ""
}

// isAtLeast is false if either version is empty. Versions that are not numbers have no order, but may be equal.
func isAtLeast(version, other string) bool {
	if version == "" || other == "" {
		return false
	}
	order, err := resourceversion.CompareResourceVersion(version, other)
	return version == other || err == nil && order > 0
}
