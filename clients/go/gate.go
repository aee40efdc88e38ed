package kubewake

import (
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
	release func(request)

	mu   sync.Mutex
	held map[cause][]request
}

func newGate(mgr Manager, waitFor []client.Object, maxWait time.Duration, release func(request)) (*gate, error) {
	g := &gate{kinds: map[schema.GroupKind][]*progress{}, maxWait: maxWait, release: release, held: map[cause][]request{}}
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
		p := &progress{cache: g.cache, object: object, maxWait: maxWait, enqueue: release}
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
	types := g.kinds[schema.GroupKind{Group: r.Cause.Group, Kind: r.Cause.Kind}]
	// No cache of this manager will ever show an object of another cluster.
	if len(r.ResourceVersions) > 0 || len(types) == 0 || r.Cause.ResourceVersion == "" || r.Cause.Cluster != "" {
		g.release(r)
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
		log.FromContext(ctx).Info("The cache did not show a change; reconciling anyway",
			"causeKind", c.Kind, "cause", c.key(), "resourceVersion", c.ResourceVersion, "reason", err.Error())
	}
	g.mu.Lock()
	requests := g.held[c]
	delete(g.held, c)
	g.mu.Unlock()
	for _, r := range requests {
		if c.Event == "delete" && err == nil {
			awaitDeletion(ctx, r, types)
		}
		g.release(r)
	}
}

// awaitDeletion is needed since an object that is not found may be one whose creation the cache has yet to see.
func awaitDeletion(ctx context.Context, r request, types []*progress) {
	version := r.Cause.ResourceVersion
	if r.Cause.CatchUp {
		// That may be the object's last known version and not the deletion's, which leaves only the deadline.
		version = ""
	}
	for _, p := range types {
		p.await(ctx, r, version)
	}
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
