package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	recording = "fixtures/recordings/move-target.v1beta2.jsonl"
	// The first has no VSphereMachine.
	vmRecording  = "fixtures/dumps/move-target.v1beta2.jsonl.gz"
	capiGroup    = "cluster.x-k8s.io"
	capiVersion  = "v1beta2"
	clusterLabel = "cluster.x-k8s.io/cluster-name"
	namespace    = "default"
	// It holds the last quarter of the Clusters, so that a program can be given a smaller fleet.
	smallNamespace = "quarter"
	// A manager that the recorded objects already name.
	fieldManager = "capi-manager"
	// How far a served object's size may be from the recorded one's.
	sizeTolerance = 0.15
)

type kind struct{ group, name string }

var (
	clusterKind = kind{capiGroup, "Cluster"}
	machineKind = kind{capiGroup, "Machine"}
	vmKind      = kind{"infrastructure.cluster.x-k8s.io", "VSphereMachine"}
)

func (k kind) plural() string {
	return strings.ToLower(k.name) + "s"
}

// path is that of all namespaces if none is given.
func (k kind) path(namespace string) string {
	if namespace != "" {
		namespace = "namespaces/" + namespace
	}
	return path.Join("/apis", k.group, capiVersion, namespace, k.plural())
}

// A workload is copies of the last recorded Cluster, Machine and VSphereMachine.
type workload struct {
	clusters, machines int
	recorded           map[kind]recorded
}

type recorded struct {
	object *unstructured.Unstructured
	size   int
}

func newWorkload(clusters, machines int) (*workload, error) {
	w := &workload{clusters, machines, map[kind]recorded{}}
	if err := errors.Join(w.record(recording, clusterKind), w.record(recording, machineKind), w.record(vmRecording, vmKind)); err != nil {
		return nil, err
	}
	return w, nil
}

func (w *workload) record(file string, k kind) error {
	content, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	var text io.Reader = bytes.NewReader(content)
	if path.Ext(file) == ".gz" {
		if text, err = gzip.NewReader(text); err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
	}
	for events, line := json.NewDecoder(text), 1; events.More(); line++ {
		var event struct{ Object json.RawMessage }
		object := &unstructured.Unstructured{}
		if err = events.Decode(&event); err == nil {
			err = object.UnmarshalJSON(event.Object)
		}
		if err != nil {
			return fmt.Errorf("%s:%d: %w", file, line, err)
		}
		if object.GetKind() == k.name {
			w.recorded[k] = recorded{object, len(event.Object)}
		}
	}
	if _, ok := w.recorded[k]; !ok {
		return fmt.Errorf("%s has no %s", file, k.name)
	}
	return nil
}

func (w *workload) String() string {
	return fmt.Sprintf("%d Clusters of %d Machines and VSphereMachines", w.clusters, w.machines)
}

// inDefault is how many Clusters are not in the small namespace.
func (w *workload) inDefault() int {
	return w.clusters * 3 / 4
}

func (w *workload) namespace(cluster int) string {
	if cluster < w.inDefault() {
		return namespace
	}
	return smallNamespace
}

func clusterName(cluster int) string {
	return fmt.Sprintf("prod-%04d", cluster)
}

// machineName is also the VSphereMachine's name, as it is for the recorded Machines of a MachineSet.
func machineName(cluster, machine int) string {
	return fmt.Sprintf("%s-md-0-%05d", clusterName(cluster), machine)
}

// targets are the requests that unpausing a Cluster must give.
func (w *workload) targets(cluster int) []target {
	targets := make([]target, w.machines)
	for machine := range targets {
		targets[machine] = target{vmKind.group, vmKind.name, w.namespace(cluster), machineName(cluster, machine)}
	}
	return targets
}

// load leaves the Clusters paused and nothing provisioned, as a move does.
func (w *workload) load(ctx context.Context, s *server) error {
	log.Printf("loading %s", w)
	if err := post(ctx, s, "/api/v1/namespaces", smallNamespace, fields{}); err != nil {
		return err
	}
	return inParallel(ctx, w.clusters, func(ctx context.Context, cluster int) error {
		namespace, label := w.namespace(cluster), field{clusterName(cluster), []string{"metadata", "labels", clusterLabel}}
		_, err := w.create(ctx, s, clusterKind, namespace, clusterName(cluster),
			field{true, []string{"spec", "paused"}},
			field{false, []string{"status", "initialization", "infrastructureProvisioned"}})
		for machine := 0; err == nil && machine < w.machines; machine++ {
			name, uid := machineName(cluster, machine), ""
			uid, err = w.create(ctx, s, machineKind, namespace, name, label,
				field{clusterName(cluster), []string{"spec", "clusterName"}},
				field{name, []string{"spec", "infrastructureRef", "name"}})
			owner := map[string]any{
				"apiVersion": capiGroup + "/" + capiVersion, "kind": machineKind.name, "name": name, "uid": uid,
				"controller": true, "blockOwnerDeletion": true,
			}
			if err == nil {
				_, err = w.create(ctx, s, vmKind, namespace, name, label,
					field{[]any{owner}, []string{"metadata", "ownerReferences"}},
					field{false, []string{"status", "initialization", "provisioned"}})
			}
		}
		if (cluster+1)%100 == 0 {
			log.Printf("  %d Clusters", cluster+1)
		}
		return err
	})
}

type field struct {
	value any
	path  []string
}

func (w *workload) create(ctx context.Context, s *server, k kind, namespace, name string, fields ...field) (uid string, err error) {
	object := w.recorded[k].object.DeepCopy()
	object.SetNamespace(namespace)
	object.SetName(name)
	object.SetUID("")
	object.SetResourceVersion("")
	for _, f := range fields {
		if err := unstructured.SetNestedField(object.Object, f.value, f.path...); err != nil {
			return "", err
		}
	}
	body, err := object.MarshalJSON()
	if err != nil {
		return "", err
	}
	body, err = s.api.Post().AbsPath(k.path(namespace)).Param("fieldManager", fieldManager).
		SetHeader("Content-Type", "application/json").Body(body).DoRaw(ctx)
	if err != nil {
		return "", err
	}
	var created struct{ Metadata struct{ UID string } }
	err = json.Unmarshal(body, &created)
	return created.Metadata.UID, err
}

// sizes are the bytes of one served object of each kind.
type sizes map[kind]int

// checkSizes guards against a server that rewrites recorded managedFields, which are half of a real object.
func (w *workload) checkSizes(ctx context.Context, s *server) (sizes, error) {
	served, last := sizes{}, w.clusters-1
	for k, name := range map[kind]string{clusterKind: clusterName(last), machineKind: machineName(last, 0), vmKind: machineName(last, 0)} {
		body, err := s.api.Get().AbsPath(k.path(smallNamespace), name).DoRaw(ctx)
		if err != nil {
			return nil, fmt.Errorf("reading %s %s: %w", k.name, name, err)
		}
		served[k] = len(body)
		if r := w.recorded[k]; r.object.GetManagedFields() != nil && math.Abs(float64(len(body))/float64(r.size)-1) > sizeTolerance {
			return nil, fmt.Errorf("a %s is served as %d bytes, and the recorded one has %d", k.name, len(body), r.size)
		}
	}
	return served, nil
}

// setAll gives every Cluster one state, and returns once the server's cache, which informers list from, is whole and agrees.
func (w *workload) setAll(ctx context.Context, s *server, paused bool) error {
	var problem error
	err := wait.PollUntilContextTimeout(ctx, 500*time.Millisecond, patience, true, func(ctx context.Context) (bool, error) {
		problem = w.setTheRest(ctx, s, paused)
		return problem == nil, nil
	})
	if err != nil {
		return fmt.Errorf("resetting the Clusters: %w: %w", err, problem)
	}
	return nil
}

// setTheRest succeeds only if it found nothing left to do.
func (w *workload) setTheRest(ctx context.Context, s *server, paused bool) error {
	for _, k := range []kind{machineKind, vmKind} {
		machines, err := listCached(ctx, s, k, clusterLabel+"="+clusterName(w.clusters-1))
		if err != nil || len(machines) != w.machines {
			return errors.Join(err, fmt.Errorf("the last Cluster has %d of the kind %s, not %d", len(machines), k.name, w.machines))
		}
	}
	clusters, err := listCached(ctx, s, clusterKind, "")
	if err != nil || len(clusters) != w.clusters {
		return errors.Join(err, fmt.Errorf("the server has %d Clusters, not %d", len(clusters), w.clusters))
	}
	clusters = slices.DeleteFunc(clusters, func(cluster listed) bool { return cluster.Spec.Paused == paused })
	if len(clusters) == 0 {
		return nil
	}
	err = inParallel(ctx, len(clusters), func(ctx context.Context, i int) error {
		return patchCluster(ctx, s, clusters[i].Metadata.Namespace, clusters[i].Metadata.Name, pausePatch(paused))
	})
	return errors.Join(err, fmt.Errorf("%d Clusters were in the other state", len(clusters)))
}

type listed struct {
	Metadata metav1.ObjectMeta
	Spec     struct{ Paused bool }
}

func listCached(ctx context.Context, s *server, k kind, selector string) ([]listed, error) {
	body, err := s.api.Get().AbsPath(k.path("")).
		Param("resourceVersion", "0").Param("labelSelector", selector).DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	var list struct{ Items []listed }
	err = json.Unmarshal(body, &list)
	return list.Items, err
}

// churn writes status updates that the rule does not care about.
func (w *workload) churn(ctx context.Context, s *server, updates int) error {
	// The server sends no event for a write that changes nothing, so no value may have been used before.
	fresh := time.Now().UnixMicro()
	for i := range updates {
		patch := fmt.Sprintf(`{"status":{"observedGeneration":%d}}`, fresh+int64(i))
		if err := patchCluster(ctx, s, w.namespace(i%w.clusters), clusterName(i%w.clusters), patch); err != nil {
			return err
		}
	}
	return nil
}

// pausePatch sets both fields in one write, which a rule and a wait answer with the same requests.
func pausePatch(paused bool) string {
	return fmt.Sprintf(`{"spec":{"paused":%t},"status":{"initialization":{"infrastructureProvisioned":%t}}}`, paused, !paused)
}

func (w *workload) unpause(ctx context.Context, s *server, cluster int) error {
	return patchCluster(ctx, s, w.namespace(cluster), clusterName(cluster), pausePatch(false))
}

func patchCluster(ctx context.Context, s *server, namespace, name, patch string) error {
	return s.api.Patch(types.MergePatchType).AbsPath(clusterKind.path(namespace), name).
		Param("fieldManager", fieldManager).Body([]byte(patch)).Do(ctx).Error()
}

func inParallel(ctx context.Context, jobs int, do func(context.Context, int) error) error {
	group, jobCtx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for i := 0; i < jobs && jobCtx.Err() == nil; i++ {
		group.Go(func() error { return do(jobCtx, i) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}
