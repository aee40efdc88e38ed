package main

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
)

const byCluster = "cluster"

// tuned fetches only the Machines' metadata, indexes it, drops managedFields, and neither copies nor decompresses.
//
// Metadata holds no infrastructureRef, so this peer counts on an infrastructure machine having its Machine's name,
// as all have in the workload. It stands for a provider that watches the metadata of its own kind by the same label.
func tuned(ctx context.Context, config *rest.Config, options ctrl.Options) (ctrl.Manager, handler.MapFunc, error) {
	config.DisableCompression = true
	options.Cache.DefaultTransform = cache.TransformStripManagedFields()
	options.Cache.DefaultUnsafeDisableDeepCopy = new(true)
	mgr, err := ctrl.NewManager(config, options)
	if err != nil {
		return nil, nil, err
	}
	machine := &metav1.PartialObjectMetadata{}
	machine.SetGroupVersionKind(clusterv1.GroupVersion.WithKind("Machine"))
	err = mgr.GetFieldIndexer().IndexField(ctx, machine, byCluster, func(machine client.Object) []string {
		return []string{machine.GetLabels()[clusterv1.ClusterNameLabel]}
	})
	if err != nil {
		return nil, nil, err
	}
	return mgr, func(ctx context.Context, cluster client.Object) []ctrl.Request {
		var machines metav1.PartialObjectMetadataList
		machines.SetGroupVersionKind(clusterv1.GroupVersion.WithKind("MachineList"))
		err := mgr.GetCache().List(ctx, &machines,
			client.InNamespace(cluster.GetNamespace()),
			client.MatchingFields{byCluster: cluster.GetName()})
		if err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "listing Machines")
			return nil
		}
		requests := make([]ctrl.Request, len(machines.Items))
		for i := range machines.Items {
			requests[i].NamespacedName = client.ObjectKeyFromObject(&machines.Items[i])
		}
		return requests
	}, nil
}
