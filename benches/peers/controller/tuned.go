package main

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
)

const clusterIndex = "cluster"

func clusterOf(machine client.Object) []string {
	return []string{machine.GetLabels()[clusterv1.ClusterNameLabel]}
}

func byIndex(cluster string) client.ListOption {
	return client.MatchingFields{clusterIndex: cluster}
}

func machineMetadata() client.Object {
	machine := &metav1.PartialObjectMetadata{}
	machine.SetGroupVersionKind(clusterv1.GroupVersion.WithKind("Machine"))
	return machine
}

// throughMetadata counts on an infrastructure machine having its Machine's name, as all have in the workload, since
// metadata holds no infrastructureRef. It stands for a provider that watches the metadata of its own kind by that label.
func throughMetadata(cache client.Reader) handler.MapFunc {
	return func(ctx context.Context, cluster client.Object) []ctrl.Request {
		var machines metav1.PartialObjectMetadataList
		machines.SetGroupVersionKind(clusterv1.GroupVersion.WithKind("MachineList"))
		if err := cache.List(ctx, &machines, client.InNamespace(cluster.GetNamespace()), byIndex(cluster.GetName())); err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "listing Machines")
			return nil
		}
		requests := make([]ctrl.Request, len(machines.Items))
		for i := range machines.Items {
			requests[i].NamespacedName = client.ObjectKeyFromObject(&machines.Items[i])
		}
		return requests
	}
}
