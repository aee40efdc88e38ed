package kubewake_test

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

const clusterNameLabel = "cluster.x-k8s.io/cluster-name"

// What a reconcile came to.
const (
	clusterPaused            = "the Cluster is paused"
	waitingForInfrastructure = "waiting for the Cluster's infrastructure"
	provisioned              = "provisioned"
)

// A provider is an infrastructure controller with the move bug. It knows nothing of kubewake.
type provider struct {
	client.Client
	outcomes sync.Map // by the VSphereMachine's name
}

// watches has the bug: of a Cluster's updates it passes only the unpause, while Reconcile also waits for the
// infrastructure.
func (p *provider) watches(mgr ctrl.Manager) *builder.Builder {
	unpaused := predicate.Funcs{
		CreateFunc: func(e event.CreateEvent) bool { return !isPaused(e.Object) },
		UpdateFunc: func(e event.UpdateEvent) bool { return isPaused(e.ObjectOld) && !isPaused(e.ObjectNew) },
	}
	return ctrl.NewControllerManagedBy(mgr).
		For(newVSphereMachine()).
		Watches(newCluster(), handler.EnqueueRequestsFromMapFunc(p.machinesOf), builder.WithPredicates(unpaused))
}

func (p *provider) machinesOf(ctx context.Context, cluster client.Object) (requests []ctrl.Request) {
	machines := &unstructured.UnstructuredList{}
	machines.SetGroupVersionKind(newVSphereMachine().GroupVersionKind())
	ofCluster := client.MatchingLabels{clusterNameLabel: cluster.GetName()}
	if err := p.List(ctx, machines, client.InNamespace(cluster.GetNamespace()), ofCluster); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Cannot list the VSphereMachines")
	}
	for _, machine := range machines.Items {
		requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(&machine)})
	}
	return requests
}

func (p *provider) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	machine, cluster := newVSphereMachine(), newCluster()
	if err := p.Get(ctx, request.NamespacedName, machine); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	key := client.ObjectKey{Namespace: request.Namespace, Name: machine.GetLabels()[clusterNameLabel]}
	if err := p.Get(ctx, key, cluster); err != nil {
		return ctrl.Result{}, err
	}
	switch {
	case isPaused(cluster):
		p.outcomes.Store(request.Name, clusterPaused)
	case !hasInfrastructure(cluster):
		p.outcomes.Store(request.Name, waitingForInfrastructure)
	default:
		if err := p.Status().Patch(ctx, machine, merge(`{"status":{"initialization":{"provisioned":true}}}`)); err != nil {
			return ctrl.Result{}, err
		}
		p.outcomes.Store(request.Name, provisioned)
	}
	return ctrl.Result{}, nil
}

func newObject(group, kind string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{"apiVersion": group + "/v1beta2", "kind": kind}}
}

func newCluster() *unstructured.Unstructured {
	return newObject("cluster.x-k8s.io", "Cluster")
}

func newVSphereMachine() *unstructured.Unstructured {
	return newObject("infrastructure.cluster.x-k8s.io", "VSphereMachine")
}

func isPaused(cluster any) bool {
	return isTrue(cluster, "spec", "paused")
}

func hasInfrastructure(cluster any) bool {
	return isTrue(cluster, "status", "initialization", "infrastructureProvisioned")
}

func isTrue(object any, path ...string) bool {
	value, _, _ := unstructured.NestedBool(object.(*unstructured.Unstructured).Object, path...)
	return value
}

func merge(patch string) client.Patch {
	return client.RawPatch(types.MergePatchType, []byte(patch))
}
