package kubewake_test

import (
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	kubewake "kubewake/clients/go"
)

var (
	mgr        manager.Manager
	reconciler reconcile.Reconciler
)

// A controller of Pods is woken by kubewake's rules, and sees the change of a ConfigMap that woke it.
func ExampleSource() {
	err := builder.ControllerManagedBy(mgr).
		For(&corev1.Pod{}).
		WatchesRawSource(kubewake.Source{
			Kind:    "Pod",
			Manager: mgr,
			WaitFor: []client.Object{&corev1.ConfigMap{}},
		}).
		Complete(reconciler)
	if err != nil {
		panic(err)
	}
}
