package main

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// VSphereMachine has the fields of the recorded one, so that the provider's module is not needed.
type VSphereMachine struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Server     string `json:"server"`
		Datacenter string `json:"datacenter"`
		Datastore  string `json:"datastore"`
		Template   string `json:"template"`
		ProviderID string `json:"providerID"`
		NumCPUs    int32  `json:"numCPUs"`
		DiskGiB    int32  `json:"diskGiB"`
		MemoryMiB  int64  `json:"memoryMiB"`
	} `json:"spec"`
	Status struct {
		Addresses      []clusterv1.MachineAddress `json:"addresses"`
		Conditions     []metav1.Condition         `json:"conditions"`
		Initialization struct {
			Provisioned bool `json:"provisioned"`
		} `json:"initialization"`
	} `json:"status"`
}

func (m *VSphereMachine) DeepCopyObject() runtime.Object {
	clone := *m
	m.ObjectMeta.DeepCopyInto(&clone.ObjectMeta)
	clone.Status.Addresses, clone.Status.Conditions = slices.Clone(m.Status.Addresses), slices.Clone(m.Status.Conditions)
	return &clone
}

type VSphereMachineList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []VSphereMachine `json:"items"`
}

func (l *VSphereMachineList) DeepCopyObject() runtime.Object {
	clone := &VSphereMachineList{TypeMeta: l.TypeMeta, ListMeta: *l.ListMeta.DeepCopy()}
	for i := range l.Items {
		clone.Items = append(clone.Items, *l.Items[i].DeepCopyObject().(*VSphereMachine))
	}
	return clone
}

func newScheme() (*runtime.Scheme, error) {
	scheme, version := runtime.NewScheme(), schema.GroupVersion{Group: targetGroup, Version: "v1beta2"}
	scheme.AddKnownTypes(version, &VSphereMachine{}, &VSphereMachineList{})
	metav1.AddToGroupVersion(scheme, version)
	return scheme, clusterv1.AddToScheme(scheme)
}
