package kubewake

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/resourceversion"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

const (
	// A cache that has moved and is not there yet must be quiet for this long, so that a backlog causes one repeat.
	settleTime = time.Second
	// The most requests that are remembered after maxWait. The others leave by then, so only these can pile up.
	maxOverdue = 10_000
)

// A progress follows how far one informer has got, and enqueues a request again when the informer has seen all that
// kubewake had. An event handler tells it, since a handler is called after the store has changed. The informer's own
// LastSyncResourceVersion runs ahead of the store.
//
// The informer may never reach a request's version, which can be that of a list or of an object that it does not
// watch. So the request is also enqueued whenever the informer takes an earlier event.
type progress struct {
	cache   cache.Cache
	object  client.Object // an empty one, of the informer's Go type
	maxWait time.Duration
	enqueue func(request)
	catchUp func() // asks for every request again

	registering sync.Mutex
	informer    cache.Informer // nil until a request needs it

	mu      sync.Mutex
	ctx     context.Context
	version string // that of the last event
	news    news
	awaited map[awaitedKey]*awaited
	// The highest version of any request that was forgotten, and of one that the informer had not reached by then.
	forgotten, forgottenEarly string
	owesCatchUp               bool
	// When the informer first moved since the requests that it owes were last enqueued, and when to enqueue them.
	movingSince, settlesAt time.Time
	scanAt                 time.Time
	timer                  *time.Timer
	isDelayLogged          bool
}

// news is what the informer has taken since the last scan.
type news struct {
	hasMoved bool
	late     string // the lowest version that an event out of order has replaced
	deleted  map[client.ObjectKey]bool
}

type awaitedKey struct {
	target  identity
	deleted client.ObjectKey // whose deletion is awaited in place of a version
}

type awaited struct {
	request request
	version string
	// Until it is reached, this is when it is overdue. After that, it is when it is forgotten.
	deadline                     time.Time
	isReached, isOverdue, isOwed bool
}

// await must come before the request's first enqueue, or the informer could catch up unnoticed between the two.
// An empty version stands for the deletion of the request's cause.
func (p *progress) await(ctx context.Context, r request, version string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.awaited == nil {
		p.awaited = map[awaitedKey]*awaited{}
	}
	key := awaitedKey{target: r.Target}
	if version == "" {
		key.deleted = r.Cause.key()
	}
	if earlier := p.awaited[key]; earlier != nil && !earlier.isReached {
		// The two merge, and neither may be released sooner or with a lower priority for that.
		r.Cause.CatchUp = r.Cause.CatchUp && earlier.request.Cause.CatchUp
		version = later(earlier.version, version)
	}
	deadline := time.Now().Add(p.maxWait)
	p.awaited[key] = &awaited{request: r, version: version, deadline: deadline, isReached: isAtLeast(p.version, version)}
	p.ctx = ctx
	if p.scanAt.IsZero() {
		// Apart from the scans, so that the deadline holds even while discovery hangs.
		go p.register(ctx)
	}
	p.scanBy(deadline)
}

func (p *progress) scanBy(at time.Time) {
	if at.IsZero() || !p.scanAt.IsZero() && !at.Before(p.scanAt) {
		return
	}
	if p.timer != nil {
		p.timer.Stop()
	}
	p.scanAt, p.timer = at, time.AfterFunc(time.Until(at), p.scan)
}

// scanInterval grows with the work of a scan, so that a large catch-up does not take all of the CPU.
func (p *progress) scanInterval() time.Duration {
	return pollInterval * time.Duration(1+len(p.awaited)/maxOverdue)
}

// scan enqueues what is due.
func (p *progress) scan() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return
	}
	now := time.Now()
	hasSettled := !p.settlesAt.IsZero() && !now.Before(p.settlesAt)
	if hasSettled {
		p.movingSince, p.settlesAt = time.Time{}, time.Time{}
	}
	next, overdue := p.settlesAt, 0
	for key, a := range p.awaited {
		if p.isDue(key, a, now, hasSettled) {
			a.isOwed = false
			p.enqueue(a.request)
		}
		switch {
		case a.isOverdue:
			overdue++
		case now.After(a.deadline):
			p.forget(key, a)
		case next.IsZero() || a.deadline.Before(next):
			next = a.deadline
		}
	}
	if hasSettled && p.owesCatchUp {
		p.owesCatchUp = false
		p.catchUp()
	}
	p.handleOverdue(overdue)
	if len(p.awaited) == 0 {
		p.awaited = nil
	}
	p.news, p.scanAt = news{}, time.Time{}
	if soonest := now.Add(p.scanInterval()); !next.IsZero() && next.Before(soonest) {
		next = soonest
	}
	p.scanBy(next)
}

// isDue brings one request up to date with the news, and says whether to enqueue it.
func (p *progress) isDue(key awaitedKey, a *awaited, now time.Time, hasSettled bool) bool {
	switch {
	case a.isReached:
		// A request stays until its deadline for this. In a relist, or in a cache with an informer for each namespace,
		// a later version does not show that every earlier one has come.
		return isAtLeast(a.version, p.news.late)
	case isAtLeast(p.version, a.version) || p.news.deleted[key.deleted]:
		a.isReached, a.isOverdue, a.deadline = true, false, now.Add(p.maxWait)
		return true
	}
	a.isOwed = a.isOwed || p.news.hasMoved && isAtLeast(a.version, p.version)
	if !a.isOverdue && now.After(a.deadline) {
		a.isOverdue = true
		return true
	}
	return a.isOwed && hasSettled
}

func (p *progress) handleOverdue(count int) {
	if count > 0 && !p.isDelayLogged {
		log.FromContext(p.ctx).Info("The cache is behind kubewake, unless its kind has had no event since a list; "+
			"requests are repeated as it catches up", "cached", fmt.Sprintf("%T", p.object), "resourceVersion", p.version)
	}
	p.isDelayLogged = count > 0
	if count > maxOverdue {
		for key, a := range p.awaited {
			if a.isOverdue {
				p.forget(key, a)
			}
		}
	}
}

func (p *progress) forget(key awaitedKey, a *awaited) {
	delete(p.awaited, key)
	p.forgotten = later(p.forgotten, a.version)
	if !a.isReached {
		// A deletion's version is not known, so the informer's next event must do.
		p.forgottenEarly = later(p.forgottenEarly, cmp.Or(a.version, "1"))
		p.owesCatchUp = p.owesCatchUp || a.isOwed
	}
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
	// A relist shows an object that was deleted and made again as an update.
	if old, ok := before.(client.Object); ok && old.GetUID() != after.(client.Object).GetUID() {
		p.observeDeletion(old)
	}
}

func (p *progress) OnDelete(object any) {
	if tombstone, ok := object.(toolscache.DeletedFinalStateUnknown); ok {
		object = tombstone.Obj
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.observe(versionOf(object), versionOf(object))
	if object, ok := object.(client.Object); ok && object.GetName() != "" {
		p.observeDeletion(object)
	}
}

func (p *progress) observeDeletion(object client.Object) {
	if len(p.awaited) == 0 {
		return
	}
	if p.news.deleted == nil {
		p.news.deleted = map[client.ObjectKey]bool{}
	}
	p.news.deleted[client.ObjectKeyFromObject(object)] = true
}

func (p *progress) observe(replaced, version string) {
	isOutOfOrder := isAtLeast(p.version, version)
	p.version = version
	// This event may be what a forgotten request was waiting for.
	p.owesCatchUp = p.owesCatchUp || p.forgottenEarly != "" || isAtLeast(p.forgotten, version)
	if isAtLeast(version, p.forgottenEarly) {
		p.forgottenEarly = ""
	}
	if len(p.awaited) == 0 && !p.owesCatchUp {
		return
	}
	p.news.hasMoved = true
	if isOutOfOrder && !isAtLeast(replaced, p.news.late) {
		p.news.late = replaced
	}
	now := time.Now()
	if p.movingSince.IsZero() {
		p.movingSince = now
	}
	p.settlesAt = now.Add(min(settleTime, max(p.maxWait, settleTime)-now.Sub(p.movingSince)))
	p.scanBy(now.Add(p.scanInterval()))
}

// later is the other version, unless the two have an order and the first is the later, or the other is empty.
func later(version, other string) string {
	if other == "" || isAtLeast(version, other) {
		return version
	}
	return other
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
