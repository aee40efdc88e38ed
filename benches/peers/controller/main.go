// Command controller is the move in controller-runtime: as providers write it, or with --tuned as an expert would.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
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

var (
	tuned     = flag.Bool("tuned", false, "use an index, and keep no managedFields and make no deep copies")
	asWait    = flag.Bool("wait", false, "watch all three kinds, and print only the machines that can go on")
	namespace = flag.String("namespace", "", "watch only this namespace")
)

func main() {
	flag.Parse()
	ctrl.SetLogger(zap.New())
	if err := run(ctrl.SetupSignalHandler()); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func newManager() (ctrl.Manager, error) {
	scheme, err := newScheme()
	if err != nil {
		return nil, err
	}
	options := ctrl.Options{Scheme: scheme}
	options.Metrics.BindAddress = "0"
	if *namespace != "" {
		options.Cache.DefaultNamespaces = map[string]cache.Config{*namespace: {}}
	}
	if *tuned {
		options.Cache.DefaultTransform = cache.TransformStripManagedFields()
		options.Cache.DefaultUnsafeDisableDeepCopy = new(true)
	}
	config, err := ctrl.GetConfig()
	if err != nil {
		return nil, err
	}
	return ctrl.NewManager(config, options)
}

func run(ctx context.Context) error {
	mgr, err := newManager()
	if err != nil {
		return err
	}
	objects := mgr.GetCache()
	var machine client.Object = &clusterv1.Machine{}
	toInfraMachines := throughMachines(objects, byLabel)
	if *tuned {
		toInfraMachines = throughMachines(objects, byIndex)
		if !*asWait {
			machine, toInfraMachines = machineMetadata(), throughMetadata(objects)
		}
		if err := objects.IndexField(ctx, machine, clusterIndex, clusterOf); err != nil {
			return err
		}
	}

	kinds, reconciler := []client.Object{&clusterv1.Cluster{}, machine}, reconcile.Func(printRequest)
	controller := ctrl.NewControllerManagedBy(mgr).Named("vspheremachine").
		Watches(&clusterv1.Cluster{}, handler.EnqueueRequestsFromMapFunc(toInfraMachines), builder.WithPredicates(unpausedAndProvisioned))
	if *asWait {
		kinds, reconciler = append(kinds, &VSphereMachine{}), printUnlessWaiting(objects)
		controller.For(&VSphereMachine{}).
			Watches(machine, handler.EnqueueRequestsFromMapFunc(toInfraMachine), builder.WithPredicates(gotBootstrapData))
	}
	// Asked for now, so that the manager lists them all at once, before it starts anything else.
	for _, kind := range kinds {
		if _, err := objects.GetInformer(ctx, kind); err != nil {
			return err
		}
	}
	if err := controller.Complete(reconciler); err != nil {
		return err
	}
	if err := mgr.Add(listOnHangup(objects)); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

// listOnHangup says when the manager is ready, and starts to watch one more kind on SIGHUP.
func listOnHangup(objects cache.Cache) manager.RunnableFunc {
	return func(ctx context.Context) error {
		hangup, stop := signal.NotifyContext(ctx, syscall.SIGHUP)
		defer stop()
		fmt.Fprintln(os.Stderr, "ready")
		<-hangup.Done()
		if _, err := objects.GetInformer(ctx, &VSphereMachine{}); err != nil {
			return err
		}
		fmt.Fprintln(os.Stderr, "reloaded")
		return nil
	}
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
