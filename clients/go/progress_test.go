package kubewake

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
)

// ofWait adds to a request how far kubewake had got in ConfigMaps, in Secrets, and in Pods, which no test caches.
func ofWait(line, configMaps, secrets string) string {
	entry := `{"group":"","kind":%q,"resourceVersion":%q}`
	return strings.TrimSuffix(line, "}") + fmt.Sprintf(`,"resourceVersions":[`+entry+","+entry+","+entry+"]}",
		"ConfigMap", configMaps, "Secret", secrets, "Pod", "99")
}

func at(version string) client.Object {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{ResourceVersion: version}}
}

func catchUp(line string) string {
	return strings.Replace(line, `"catchUp":false`, `"catchUp":true`, 1)
}

// A scene is a controller that caches ConfigMaps and Secrets.
type scene struct {
	*subscriber
	connection
	t   *testing.T
	mgr *fakeManager
}

func newScene(t *testing.T, maxWait time.Duration) scene {
	mgr, sink := newFakeManager(), newSink(t)
	waitFor := []client.Object{&corev1.ConfigMap{}, &corev1.Secret{}}
	s := subscribe(t, Source{Address: sink.URL, Manager: mgr, WaitFor: waitFor, MaxWait: maxWait, RepeatAfter: -1})
	return scene{s, sink.accept(t), t, mgr}
}

// sendAndExpect wants fleet/a enqueued at once, and returns its priority.
func (s scene) sendAndExpect(line string) int {
	s.t.Helper()
	s.send(line)
	return s.expect(s.t, "fleet/a")
}

func (s scene) handlerOf(informer *fakeInformer) toolscache.ResourceEventHandler {
	return receive(s.t, informer.handlers, "an event handler")
}

// expectNothing lets a few polls pass, and then wants another request to be the next.
func (s scene) expectNothing() {
	s.t.Helper()
	time.Sleep(4 * pollInterval)
	s.send(plain("marker"))
	s.expect(s.t, "fleet/marker")
}

func TestAWaitIsEnqueuedAtOnceAndAgainAsEachCacheCatchesUp(t *testing.T) {
	for name, arrive := range map[string]func(toolscache.ResourceEventHandler){
		"an add":          func(h toolscache.ResourceEventHandler) { h.OnAdd(at("20"), false) },
		"an update":       func(h toolscache.ResourceEventHandler) { h.OnUpdate(at("9"), at("20")) },
		"a delete":        func(h toolscache.ResourceEventHandler) { h.OnDelete(at("20")) },
		"a later version": func(h toolscache.ResourceEventHandler) { h.OnUpdate(at("9"), at("100")) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, time.Hour)
			s.sendAndExpect(ofWait(line("a", "update", "ConfigMap", "cause", "10"), "10", "20"))
			configMaps, secrets := s.handlerOf(&s.mgr.configMaps), s.handlerOf(&s.mgr.secrets)
			secrets.OnAdd(at("9"), true)
			s.expectNothing()
			configMaps.OnAdd(at("10"), false)
			s.expect(t, "fleet/a")
			s.expectNothing()
			arrive(secrets)
			s.expect(t, "fleet/a")
			secrets.OnUpdate(at("9"), at("200"))
			s.expectNothing()
		})
	}
}

func TestAWaitIsEnqueuedOnceIfTheCacheIsThereAlready(t *testing.T) {
	s := newScene(t, time.Hour)
	timer := ofWait(line("a", "generic", "ConfigMap", "a", "3"), "", "20")
	s.sendAndExpect(timer)
	secrets := s.handlerOf(&s.mgr.secrets)
	secrets.OnAdd(at("20"), true)
	s.expect(t, "fleet/a")
	// Neither the rest of the first list nor a resync is a step back.
	secrets.OnAdd(at("5"), true)
	secrets.OnUpdate(at("5"), at("5"))
	s.sendAndExpect(timer)
	s.expectNothing()
}

func TestAnEventOutOfOrderEnqueuesAgain(t *testing.T) {
	s := newScene(t, time.Hour)
	s.sendAndExpect(ofWait(plain("a"), "", "20"))
	secrets := s.handlerOf(&s.mgr.secrets)
	for _, arrive := range []func(){
		func() { secrets.OnAdd(at("50"), false) },
		func() { secrets.OnAdd(at("20"), false) },
		func() { secrets.OnAdd(at("60"), false); secrets.OnUpdate(at("7"), at("30")) },
		func() { secrets.OnDelete(toolscache.DeletedFinalStateUnknown{Obj: at("8")}) },
	} {
		arrive()
		s.expect(t, "fleet/a")
		s.expectNothing()
	}
	// kubewake had not seen these, so they are for a later request.
	secrets.OnAdd(at("80"), false)
	secrets.OnUpdate(at("60"), at("70"))
	s.expectNothing()
}

func TestRequestsForOneTargetAwaitTheLaterVersionAtTheHigherPriority(t *testing.T) {
	s := newScene(t, time.Hour)
	s.sendAndExpect(ofWait(plain("a"), "", "20"))
	s.sendAndExpect(catchUp(ofWait(plain("a"), "", "10")))
	secrets := s.handlerOf(&s.mgr.secrets)
	secrets.OnAdd(at("10"), false)
	s.expectNothing()
	secrets.OnAdd(at("20"), false)
	if priority := s.expect(t, "fleet/a"); priority != 0 {
		t.Errorf("the priority is %d", priority)
	}
	s.sendAndExpect(catchUp(ofWait(plain("a"), "", "30")))
	secrets.OnAdd(at("30"), false)
	if priority := s.expect(t, "fleet/a"); priority != handler.LowPriority {
		t.Errorf("the priority of a catch-up is %d", priority)
	}
}

func TestAWaitIsEnqueuedAgainAfterMaxWait(t *testing.T) {
	for _, failure := range []error{nil, errors.New("no matches for kind")} {
		s := newScene(t, 300*time.Millisecond)
		s.mgr.secrets.failure = failure
		// Twice, since the scans end when nothing is due.
		for range 2 {
			s.sendAndExpect(ofWait(plain("a"), "", "20"))
			s.expect(t, "fleet/a")
			s.expectNothing()
		}
		if failure != nil {
			s.expectLog(t, failure.Error())
		}
	}
}

func TestACacheIsWaitedForHoweverLate(t *testing.T) {
	deletion := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "fleet", Name: "cause", ResourceVersion: "25"}}
	for name, test := range map[string]struct {
		line   string
		arrive func(toolscache.ResourceEventHandler)
	}{
		"a wait": {ofWait(plain("a"), "20", ""), func(h toolscache.ResourceEventHandler) { h.OnAdd(at("20"), false) }},
		"a wait with the version of a list": {
			ofWait(plain("a"), "20", ""), func(h toolscache.ResourceEventHandler) { h.OnAdd(at("15"), false) },
		},
		"a rule": {
			line("a", "update", "ConfigMap", "cause", "20"), func(h toolscache.ResourceEventHandler) { h.OnAdd(at("20"), false) },
		},
		"a delete that a relist found": {
			catchUp(line("a", "delete", "ConfigMap", "cause", "9")), func(h toolscache.ResourceEventHandler) { h.OnDelete(deletion) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, 50*time.Millisecond)
			s.mgr.objects.Store("cause", "9")
			s.sendAndExpect(test.line)
			s.expect(t, "fleet/a")
			s.expectLog(t, "The cache is behind")
			s.expectNothing()
			test.arrive(s.handlerOf(&s.mgr.configMaps))
			s.expect(t, "fleet/a")
		})
	}
}

func TestAnEventForAForgottenRequestBringsACatchUp(t *testing.T) {
	for name, count := range map[string]int{"from a late namespace": 1, "past the limit": maxOverdue + 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			caughtUp := make(chan struct{}, 1)
			mgr := newFakeManager()
			p := &progress{cache: mgr, object: &corev1.Secret{}, maxWait: time.Millisecond, enqueue: func(request) {}}
			p.catchUp = func() { caughtUp <- struct{}{} }
			if count == 1 {
				p.OnAdd(at("50"), false)
			}
			for number := range count {
				p.await(t.Context(), request{Target: identity{Name: fmt.Sprint(number)}}, "20")
			}
			isEmpty := func(context.Context) (bool, error) {
				p.mu.Lock()
				defer p.mu.Unlock()
				return len(p.awaited) == 0, nil
			}
			if err := wait.PollUntilContextTimeout(t.Context(), pollInterval, patience, true, isEmpty); err != nil {
				t.Fatal("the requests are not forgotten")
			}
			p.OnAdd(at("15"), false)
			receive(t, caughtUp, "a catch-up")
		})
	}
}

func TestARequestComesOnceMoreUnlessItsCachesAreFollowed(t *testing.T) {
	configMaps := []client.Object{&corev1.ConfigMap{}}
	for name, test := range map[string]struct {
		source  Source
		repeats bool
	}{
		"no cache":        {Source{RepeatAfter: 2 * pollInterval}, true},
		"turned off":      {Source{RepeatAfter: -1}, false},
		"the cause's":     {Source{RepeatAfter: 2 * pollInterval, WaitFor: configMaps}, false},
		"another as well": {Source{RepeatAfter: 2 * pollInterval, WaitFor: append(configMaps, &corev1.Secret{})}, true},
	} {
		t.Run(name, func(t *testing.T) {
			mgr, sink := newFakeManager(), newSink(t)
			mgr.objects.Store("cause", "10")
			test.source.Address, test.source.Manager = sink.URL, mgr
			s := scene{subscribe(t, test.source), sink.accept(t), t, mgr}
			s.sendAndExpect(line("a", "update", "ConfigMap", "cause", "10"))
			if test.repeats {
				s.expect(t, "fleet/a")
			}
			s.expectNothing()
		})
	}
}

func TestNotFoundIsNotTheDeletionSeen(t *testing.T) {
	s := newScene(t, time.Hour)
	s.sendAndExpect(line("a", "delete", "ConfigMap", "cause", "10"))
	configMaps := s.handlerOf(&s.mgr.configMaps)
	configMaps.OnAdd(at("9"), false)
	s.expectNothing()
	configMaps.OnDelete(at("10"))
	s.expect(t, "fleet/a")

	// A delete that a relist found has the object's last known version, which the cache reaches too early.
	s.sendAndExpect(catchUp(line("a", "delete", "ConfigMap", "cause", "11")))
	configMaps.OnAdd(at("11"), false)
	s.expectNothing()
}
