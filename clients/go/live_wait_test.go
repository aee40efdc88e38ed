package kubewake_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	kubewake "kubewake/clients/go"
)

// A secretsValve holds back what the server says of Secrets for as long as it is locked.
type secretsValve struct {
	sync.RWMutex
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

func (v *secretsValve) wrap(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(request *http.Request) (*http.Response, error) {
		response, err := next.RoundTrip(request)
		if err == nil && strings.HasSuffix(request.URL.Path, "/secrets") {
			response.Body = heldBody{response.Body, v}
		}
		return response, err
	})
}

type heldBody struct {
	io.ReadCloser
	valve *secretsValve
}

func (b heldBody) Read(into []byte) (int, error) {
	n, err := b.ReadCloser.Read(into)
	b.valve.RLock()
	defer b.valve.RUnlock()
	return n, err
}

// The ConfigMap comes last, so it is the cause, and a source that waited for the cause alone would lose the wake-up.
func TestLiveAWaitOutlastsTheCacheOfItsOtherKind(t *testing.T) {
	server := startServer(t)
	at := &site{server: server, t: t, namespace: "wait"}
	valve, address, config := &secretsValve{}, freeAddress(t), rest.CopyConfig(server.Config)
	config.Wrap(valve.wrap)
	mgr := at.newManager(config, nil)

	type found struct{ configMap, secret bool }
	var outcomes sync.Map
	reconciler := reconcile.Func(func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
		has := func(object client.Object) bool {
			return mgr.GetClient().Get(ctx, request.NamespacedName, object) == nil
		}
		outcomes.Store(request.Name, found{has(&corev1.ConfigMap{}), has(&corev1.Secret{})})
		return ctrl.Result{}, nil
	})
	expect := func(name string, want found) {
		t.Helper()
		at.eventually(fmt.Sprintf("a reconcile of %s finds %+v", name, want), func() bool {
			outcome, _ := outcomes.Load(name)
			return outcome == want
		})
	}
	must(t, ctrl.NewControllerManagedBy(mgr).
		For(&corev1.ServiceAccount{}).
		WatchesRawSource(kubewake.Source{
			Kind:    "ServiceAccount",
			Rules:   []string{"both"},
			Address: address,
			Manager: mgr,
			WaitFor: []client.Object{&corev1.ConfigMap{}, &corev1.Secret{}},
			// The cache is held back for longer than this, and no timer may be what wakes the reconciler.
			MaxWait:     100 * time.Millisecond,
			RepeatAfter: -1,
		}).
		WatchesRawSource(kubewake.Source{Kind: "ServiceAccount", Rules: []string{"secret-seen"}, Address: address, RepeatAfter: -1}).
		Complete(reconciler))
	at.startKubewake("../../fixtures/two-kinds.rules.yaml", "--sink", "stream", "--stream-listen", address)
	at.startManager(mgr)

	w := metav1.ObjectMeta{Namespace: at.namespace, Name: "w"}
	must(t, at.admin.Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: w}))
	expect("w", found{})
	valve.Lock()
	release := sync.OnceFunc(valve.Unlock)
	defer release()
	must(t, at.admin.Create(t.Context(), &corev1.Secret{ObjectMeta: w}))
	expect("secret-seen", found{})
	must(t, at.admin.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: w}))
	expect("w", found{configMap: true})

	// What the ConfigMap has set off ends first, so that only a later request can see the Secret.
	time.Sleep(500 * time.Millisecond)
	release()
	expect("w", found{configMap: true, secret: true})
}
