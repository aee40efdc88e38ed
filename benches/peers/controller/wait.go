package main

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// A Machine that is there at the start needs no request, since its VSphereMachine gets one of its own.
var gotBootstrapData = predicate.Funcs{
	CreateFunc: func(e event.CreateEvent) bool { return !e.IsInInitialList && hasBootstrapData(e.Object) },
	UpdateFunc: func(e event.UpdateEvent) bool { return !hasBootstrapData(e.ObjectOld) && hasBootstrapData(e.ObjectNew) },
}

func hasBootstrapData(machine client.Object) bool {
	return machine.(*clusterv1.Machine).Spec.Bootstrap.DataSecretName != nil
}

// printUnlessWaiting has the early returns that examples/waits/move.rules.yaml describes.
func printUnlessWaiting(cache client.Reader) reconcile.Func {
	return func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
		get := func(name string, object client.Object) error {
			return cache.Get(ctx, client.ObjectKey{Namespace: request.Namespace, Name: name}, object)
		}
		vm, machine, cluster := &VSphereMachine{}, &clusterv1.Machine{}, &clusterv1.Cluster{}
		if err := get(request.Name, vm); err != nil {
			return ctrl.Result{}, client.IgnoreNotFound(err)
		}
		owner := metav1.GetControllerOfNoCopy(vm)
		if owner == nil || vm.DeletionTimestamp != nil || vm.Status.Initialization.Provisioned {
			return ctrl.Result{}, nil
		}
		if err := get(owner.Name, machine); err != nil || !hasBootstrapData(machine) {
			return ctrl.Result{}, client.IgnoreNotFound(err)
		}
		if err := get(machine.Spec.ClusterName, cluster); err != nil || paused(cluster) || !provisioned(cluster) {
			return ctrl.Result{}, client.IgnoreNotFound(err)
		}
		return printRequest(ctx, request)
	}
}
