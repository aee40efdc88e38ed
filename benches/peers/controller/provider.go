package main

import (
	"context"

	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
)

// asProvidersDo keeps whole, typed objects in the default cache and lists Machines by label.
func asProvidersDo(ctx context.Context, config *rest.Config, options ctrl.Options) (ctrl.Manager, handler.MapFunc, error) {
	mgr, err := ctrl.NewManager(config, options)
	if err != nil {
		return nil, nil, err
	}
	// A provider watches Machines too, so they are cached from the start.
	if _, err := mgr.GetCache().GetInformer(ctx, &clusterv1.Machine{}); err != nil {
		return nil, nil, err
	}
	return mgr, func(ctx context.Context, cluster client.Object) []ctrl.Request {
		var machines clusterv1.MachineList
		err := mgr.GetClient().List(ctx, &machines,
			client.InNamespace(cluster.GetNamespace()),
			client.MatchingLabels{clusterv1.ClusterNameLabel: cluster.GetName()})
		if err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "listing Machines")
			return nil
		}
		var requests []ctrl.Request
		for _, machine := range machines.Items {
			if ref := machine.Spec.InfrastructureRef; ref.APIGroup == targetGroup && ref.Kind == targetKind {
				requests = append(requests, ctrl.Request{
					NamespacedName: client.ObjectKey{Namespace: machine.Namespace, Name: ref.Name},
				})
			}
		}
		return requests
	}, nil
}
