package main

import (
	"context"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
)

// byLabel lists a Cluster's Machines as providers do.
func byLabel(cluster string) client.ListOption {
	return client.MatchingLabels{clusterv1.ClusterNameLabel: cluster}
}

// throughMachines maps a Cluster to the infrastructure machines that its Machines refer to.
func throughMachines(cache client.Reader, of func(cluster string) client.ListOption) handler.MapFunc {
	return func(ctx context.Context, cluster client.Object) []ctrl.Request {
		var machines clusterv1.MachineList
		if err := cache.List(ctx, &machines, client.InNamespace(cluster.GetNamespace()), of(cluster.GetName())); err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "listing Machines")
			return nil
		}
		var requests []ctrl.Request
		for i := range machines.Items {
			requests = append(requests, toInfraMachine(ctx, &machines.Items[i])...)
		}
		return requests
	}
}

func toInfraMachine(_ context.Context, machine client.Object) []ctrl.Request {
	ref := machine.(*clusterv1.Machine).Spec.InfrastructureRef
	if ref.APIGroup != targetGroup || ref.Kind != targetKind {
		return nil
	}
	return []ctrl.Request{{NamespacedName: client.ObjectKey{Namespace: machine.GetNamespace(), Name: ref.Name}}}
}
