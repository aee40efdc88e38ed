package kubewake

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

const pollInterval = 25 * time.Millisecond

// A gate holds a rule's request until the cache shows its cause, and repeats a wait's request as the cache catches up.
// Otherwise the reconciler could read the state before the change, find nothing to do, and never be woken again.
type gate struct {
	cache   cache.Cache
	kinds   map[schema.GroupKind][]*progress // each Go type of a kind has a cache of its own
	maxWait time.Duration
	enqueue func(request)
	// When a request comes once more if no cache is followed for a kind that it may depend on. Negative is never.
	repeatAfter time.Duration

	mu      sync.Mutex
	held    map[cause][]request
	repeats map[identity]*time.Timer
}

func newGate(s Source, enqueue func(request), catchUp func()) (*gate, error) {
	mgr, waitFor := s.Manager, s.WaitFor
	g := &gate{
		kinds:       map[schema.GroupKind][]*progress{},
		maxWait:     cmp.Or(s.MaxWait, defaultMaxWait),
		enqueue:     enqueue,
		repeatAfter: cmp.Or(s.RepeatAfter, defaultRepeatAfter),
		held:        map[cause][]request{},
		repeats:     map[identity]*time.Timer{},
	}
	if len(waitFor) == 0 {
		return g, nil
	}
	if mgr == nil {
		return nil, errors.New("it needs Source.Manager")
	}
	g.cache = mgr.GetCache()
	for _, object := range waitFor {
		gvk, err := apiutil.GVKForObject(object, mgr.GetScheme())
		if err != nil {
			return nil, err
		}
		p := &progress{cache: g.cache, object: object, maxWait: g.maxWait, enqueue: enqueue, catchUp: catchUp}
		g.kinds[gvk.GroupKind()] = append(g.kinds[gvk.GroupKind()], p)
	}
	return g, nil
}

// admit never blocks. Requests with one cause wait together, and apart from all others.
func (g *gate) admit(ctx context.Context, r request) {
	for _, seen := range r.ResourceVersions {
		if seen.ResourceVersion != "" {
			for _, p := range g.kinds[schema.GroupKind{Group: seen.Group, Kind: seen.Kind}] {
				p.await(ctx, r, seen.ResourceVersion)
			}
		}
	}
	types := g.kinds[r.Cause.groupKind()]
	// No cache of this manager will ever show an object of another cluster.
	if len(r.ResourceVersions) > 0 || len(types) == 0 || r.Cause.ResourceVersion == "" || r.Cause.Cluster != "" {
		g.release(ctx, r, g.isCovered(r))
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.held[r.Cause] == nil {
		go g.hold(ctx, r.Cause, types)
	}
	g.held[r.Cause] = append(g.held[r.Cause], r)
}

func (g *gate) hold(ctx context.Context, c cause, types []*progress) {
	err := wait.PollUntilContextTimeout(ctx, pollInterval, g.maxWait, true, func(ctx context.Context) (bool, error) {
		for _, p := range types {
			if shown, err := g.shows(ctx, c, p.object); !shown {
				return false, err
			}
		}
		return true, nil
	})
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		log.FromContext(ctx).Info("The cache did not show a change; reconciling anyway, and again when it does",
			"causeKind", c.Kind, "cause", c.key(), "resourceVersion", c.ResourceVersion, "reason", err.Error())
	}
	g.mu.Lock()
	requests := g.held[c]
	delete(g.held, c)
	g.mu.Unlock()
	isLate := wait.Interrupted(err)
	for _, r := range requests {
		// An object that is not found may be one whose creation the cache has yet to see.
		if isLate || c.Event == "delete" && err == nil {
			awaitCause(ctx, r, types)
		}
		g.release(ctx, r, (err == nil || isLate) && g.isCovered(r))
	}
}

func awaitCause(ctx context.Context, r request, types []*progress) {
	version := r.Cause.ResourceVersion
	if r.Cause.Event == "delete" && r.Cause.CatchUp {
		// That may be the object's last known version and not the deletion's.
		version = ""
	}
	for _, p := range types {
		p.await(ctx, r, version)
	}
}

// isCovered tells whether the source follows every cache that the reconciler may need for this request.
// A controller watches its own kind itself.
func (g *gate) isCovered(r request) bool {
	if len(r.ResourceVersions) == 0 {
		// A rule's request does not say how far kubewake had got in the kinds on the way to the target.
		for kind := range g.kinds {
			if kind != r.Cause.groupKind() && kind != r.Target.groupKind() {
				return false
			}
		}
		return g.kinds[r.Cause.groupKind()] != nil && r.Cause.ResourceVersion != "" && r.Cause.Cluster == ""
	}
	followsAny := false
	for _, seen := range r.ResourceVersions {
		kind := schema.GroupKind{Group: seen.Group, Kind: seen.Kind}
		if g.kinds[kind] == nil && kind != r.Target.groupKind() {
			return false
		}
		followsAny = followsAny || g.kinds[kind] != nil
	}
	return followsAny
}

// release enqueues a request, and unless it is covered, once more after the last such request for its target.
func (g *gate) release(ctx context.Context, r request, isCovered bool) {
	g.enqueue(r)
	if isCovered || g.repeatAfter < 0 {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if earlier := g.repeats[r.Target]; earlier != nil {
		earlier.Stop()
	}
	var timer *time.Timer
	timer = time.AfterFunc(g.repeatAfter, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.repeats[r.Target] == timer {
			delete(g.repeats, r.Target)
		}
		if ctx.Err() == nil {
			g.enqueue(r)
		}
	})
	g.repeats[r.Target] = timer
}

// shows tells whether the cache has reached the cause. An error means that waiting will not help.
func (g *gate) shows(ctx context.Context, c cause, empty client.Object) (bool, error) {
	cached := empty.DeepCopyObject().(client.Object)
	deleted := c.Event == "delete"
	switch err := g.cache.Get(ctx, c.key(), cached); {
	case apierrors.IsNotFound(err):
		return deleted, nil
	case errors.As(err, new(*cache.ErrCacheNotStarted)):
		return false, nil
	case err != nil:
		return false, err
	}
	if cached.GetResourceVersion() == c.ResourceVersion {
		return !deleted, nil
	}
	// After a delete, a later version belongs to a new object of that name.
	return isAtLeast(cached.GetResourceVersion(), c.ResourceVersion), nil
}
