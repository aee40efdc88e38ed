package kubewake

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// fakeManager's cache has Get, and an informer for ConfigMaps and one for Secrets. Anything else panics.
type fakeManager struct {
	cache.Cache
	objects sync.Map // name -> a resourceVersion, an error, or unsynced
	reads   chan struct{}

	configMaps, secrets fakeInformer
}

type fakeInformer struct {
	cache.Informer
	handlers chan toolscache.ResourceEventHandler
	failure  error
}

func (i *fakeInformer) AddEventHandler(handler toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	i.handlers <- handler
	return nil, nil
}

func (*fakeInformer) RemoveEventHandler(toolscache.ResourceEventHandlerRegistration) error {
	return nil
}

func (*fakeInformer) IsStopped() bool { return false }

func (m *fakeManager) GetInformer(_ context.Context, object client.Object, _ ...cache.InformerGetOption) (cache.Informer, error) {
	if _, ok := object.(*corev1.Secret); ok {
		return &m.secrets, m.secrets.failure
	}
	return &m.configMaps, nil
}

// unsynced makes a read block, as the real cache does until its informer has listed.
type unsynced struct{}

func newFakeManager() *fakeManager {
	informer := func() fakeInformer { return fakeInformer{handlers: make(chan toolscache.ResourceEventHandler, 1)} }
	return &fakeManager{reads: make(chan struct{}), configMaps: informer(), secrets: informer()}
}

func (m *fakeManager) GetCache() cache.Cache { return m }

func (m *fakeManager) GetScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(corev1.SchemeGroupVersion, &corev1.ConfigMap{}, &corev1.Secret{})
	return scheme
}

func (m *fakeManager) Get(ctx context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	state, _ := m.objects.Load(key.Name)
	select {
	case m.reads <- struct{}{}:
	default:
	}
	switch state := state.(type) {
	case string:
		into.SetResourceVersion(state)
		return nil
	case error:
		return state
	case unsynced:
		<-ctx.Done()
		return ctx.Err()
	}
	return apierrors.NewNotFound(corev1.Resource("configmaps"), key.Name)
}

func waitingForConfigMaps(t *testing.T, maxWait time.Duration) (*fakeManager, connection, *subscriber) {
	mgr, sink := newFakeManager(), newSink(t)
	s := subscribe(t, Source{Address: sink.URL, Manager: mgr, WaitFor: []client.Object{&corev1.ConfigMap{}}, MaxWait: maxWait})
	return mgr, sink.accept(t), s
}

func TestHeldUntilTheCacheShowsTheCause(t *testing.T) {
	for _, test := range []struct {
		name, event, version string
		behind, caughtUp     any
	}{
		{"the same version", "update", "10", "9", "10"},
		{"a later version, compared as a number", "update", "20", "3", "100"},
		{"not yet created", "create", "10", nil, "10"},
		{"a generic event", "generic", "10", "9", "10"},
		{"deleted", "delete", "10", "9", nil},
		{"deleted, with its last known version", "delete", "10", "10", nil},
		{"deleted and replaced", "delete", "10", "9", "11"},
		{"versions without an order", "update", "b", "c", "b"},
		{"a cache not yet started", "update", "10", &cache.ErrCacheNotStarted{}, "10"},
	} {
		t.Run(test.name, func(t *testing.T) {
			mgr, c, s := waitingForConfigMaps(t, time.Hour)
			mgr.objects.Store("cause", test.behind)
			c.send(line("a", test.event, "ConfigMap", "cause", test.version), line("b", test.event, "ConfigMap", "cause", test.version))
			for range 3 {
				receive(t, mgr.reads, "the cache to be read again")
			}
			c.send(plain("overtaker"))
			s.expect(t, "fleet/overtaker")
			mgr.objects.Store("cause", test.caughtUp)
			s.expect(t, "fleet/a")
			s.expect(t, "fleet/b")
		})
	}
}

func TestAHeldRequestHoldsUpNoOther(t *testing.T) {
	mgr, c, s := waitingForConfigMaps(t, time.Hour)
	mgr.objects.Store("blocked", unsynced{})
	mgr.objects.Store("cause", "5")
	c.send(line("x", "update", "ConfigMap", "blocked", "6"), line("y", "update", "ConfigMap", "cause", "6"))
	// Twice, since a cause that was released may come again in a catch-up.
	for range 2 {
		c.send(line("a", "update", "ConfigMap", "cause", "5"))
		s.expect(t, "fleet/a")
	}
}

func TestTheWaitIsBounded(t *testing.T) {
	for _, state := range []any{"9", nil, unsynced{}} {
		mgr, c, s := waitingForConfigMaps(t, 50*time.Millisecond)
		mgr.objects.Store("cause", state)
		c.send(line("a", "update", "ConfigMap", "cause", "10"))
		s.expect(t, "fleet/a")
		s.expectLog(t, "reconciling anyway")
	}
}

func TestNotHeldWhereWaitingCannotHelp(t *testing.T) {
	mgr, c, s := waitingForConfigMaps(t, time.Hour)
	c.send(line("unlisted-kind", "update", "Secret", "missing", "10"))
	s.expect(t, "fleet/unlisted-kind")
	c.send(`{"target":{"name":"other-group"},"cause":{"group":"example.com","kind":"ConfigMap","name":"missing","resourceVersion":"10"}}`)
	s.expect(t, "/other-group")
	c.send(line("no-version", "generic", "ConfigMap", "missing", ""))
	s.expect(t, "fleet/no-version")
	for _, version := range []string{`"resourceVersion":"","remoteResourceVersion":"10"`, `"resourceVersion":"10"`} {
		c.send(`{"target":{"name":"remote"},"cause":{"cluster":"fleet/a","kind":"ConfigMap","name":"missing",` + version + `}}`)
		s.expect(t, "/remote")
	}
	mgr.objects.Store("cause", errors.New("unknown namespace for the cache"))
	c.send(line("unreadable", "update", "ConfigMap", "cause", "10"))
	s.expect(t, "fleet/unreadable")
	s.expectLog(t, "unknown namespace")
}
