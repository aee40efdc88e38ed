// Command controller is the move rule in controller-runtime: as providers write it, or with --tuned as an expert would.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

const (
	targetGroup = "infrastructure.cluster.x-k8s.io"
	targetKind  = "VSphereMachine"
)

// A style makes the manager, and the function that maps a Cluster to its infrastructure machines.
type style func(context.Context, *rest.Config, ctrl.Options) (ctrl.Manager, handler.MapFunc, error)

func main() {
	useTuned := flag.Bool("tuned", false, "use the tuned cache")
	flag.Parse()
	ctrl.SetLogger(zap.New())
	setUp := asProvidersDo
	if *useTuned {
		setUp = tuned
	}
	if err := run(ctrl.SetupSignalHandler(), setUp); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, setUp style) error {
	options := ctrl.Options{Scheme: runtime.NewScheme()}
	options.Metrics.BindAddress = "0"
	if err := clusterv1.AddToScheme(options.Scheme); err != nil {
		return err
	}
	config, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	mgr, toInfraMachines, err := setUp(ctx, config, options)
	if err != nil {
		return err
	}
	// Asked for now, so that the manager syncs it before it starts anything else.
	if _, err := mgr.GetCache().GetInformer(ctx, &clusterv1.Cluster{}); err != nil {
		return err
	}
	err = ctrl.NewControllerManagedBy(mgr).
		Named("vspheremachine").
		Watches(&clusterv1.Cluster{},
			handler.EnqueueRequestsFromMapFunc(toInfraMachines),
			builder.WithPredicates(unpausedAndProvisioned)).
		Complete(reconcile.Func(printRequest))
	if err != nil {
		return err
	}
	err = mgr.Add(manager.RunnableFunc(func(context.Context) error {
		_, err := fmt.Fprintln(os.Stderr, "ready")
		return err
	}))
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}

// Both on create, either transition on update.
var unpausedAndProvisioned = predicate.Funcs{
	CreateFunc: func(e event.CreateEvent) bool {
		cluster := e.Object.(*clusterv1.Cluster)
		return !paused(cluster) && provisioned(cluster)
	},
	UpdateFunc: func(e event.UpdateEvent) bool {
		old, cluster := e.ObjectOld.(*clusterv1.Cluster), e.ObjectNew.(*clusterv1.Cluster)
		return paused(old) && !paused(cluster) || !provisioned(old) && provisioned(cluster)
	},
	DeleteFunc:  func(event.DeleteEvent) bool { return false },
	GenericFunc: func(event.GenericEvent) bool { return false },
}

func paused(cluster *clusterv1.Cluster) bool {
	return ptr.Deref(cluster.Spec.Paused, false)
}

func provisioned(cluster *clusterv1.Cluster) bool {
	return ptr.Deref(cluster.Status.Initialization.InfrastructureProvisioned, false)
}

func printRequest(_ context.Context, request ctrl.Request) (ctrl.Result, error) {
	_, err := fmt.Printf(`{"target":{"group":%q,"kind":%q,"namespace":%q,"name":%q}}`+"\n",
		targetGroup, targetKind, request.Namespace, request.Name)
	return ctrl.Result{}, err
}
