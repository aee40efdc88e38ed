package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"math"
	"os"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	recording    = "fixtures/recordings/move-target.v1beta2.jsonl"
	capiGroup    = "cluster.x-k8s.io"
	capiVersion  = "v1beta2"
	clusterLabel = "cluster.x-k8s.io/cluster-name"
	targetGroup  = "infrastructure.cluster.x-k8s.io"
	targetKind   = "VSphereMachine"
	namespace    = "default"
	collections  = "/apis/" + capiGroup + "/" + capiVersion + "/namespaces/" + namespace
	// A manager that the recorded objects already name.
	fieldManager = "capi-manager"
	// How far a served object's size may be from the recorded one's.
	sizeTolerance = 0.15
)

// A workload is copies of the last Cluster and the last Machine of the recording.
type workload struct {
	clusters, machines int
	recorded           map[string]recorded // by kind
}

type recorded struct {
	object *unstructured.Unstructured
	size   int
}

func newWorkload(clusters, machines int) (*workload, error) {
	events, err := os.ReadFile(recording)
	if err != nil {
		return nil, err
	}
	w := &workload{clusters, machines, map[string]recorded{}}
	for i, line := range bytes.Split(bytes.TrimSpace(events), []byte("\n")) {
		var event struct{ Object json.RawMessage }
		object := &unstructured.Unstructured{}
		if err = json.Unmarshal(line, &event); err == nil {
			err = object.UnmarshalJSON(event.Object)
		}
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", recording, i+1, err)
		}
		w.recorded[object.GetKind()] = recorded{object, len(event.Object)}
	}
	for _, kind := range []string{"Cluster", "Machine"} {
		if r, ok := w.recorded[kind]; !ok || len(r.object.GetManagedFields()) == 0 {
			return nil, fmt.Errorf("%s has no %s with managedFields", recording, kind)
		}
	}
	return w, nil
}

func (w *workload) String() string {
	return fmt.Sprintf("%d Clusters of %d Machines", w.clusters, w.machines)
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
		targets[machine] = target{targetGroup, targetKind, namespace, machineName(cluster, machine)}
	}
	return targets
}

// load makes the Clusters paused and not yet provisioned, as a move leaves them, so that none needs a catch-up.
func (w *workload) load(ctx context.Context, s *server) error {
	log.Printf("loading %s", w)
	return inParallel(ctx, w.clusters, func(ctx context.Context, cluster int) error {
		name := clusterName(cluster)
		err := w.create(ctx, s, "Cluster", "clusters", name,
			field{true, []string{"spec", "paused"}},
			field{false, []string{"status", "initialization", "infrastructureProvisioned"}})
		for machine := 0; err == nil && machine < w.machines; machine++ {
			err = w.create(ctx, s, "Machine", "machines", machineName(cluster, machine),
				field{name, []string{"metadata", "labels", clusterLabel}},
				field{name, []string{"spec", "clusterName"}},
				field{machineName(cluster, machine), []string{"spec", "infrastructureRef", "name"}})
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

func (w *workload) create(ctx context.Context, s *server, kind, resource, name string, fields ...field) error {
	object := w.recorded[kind].object.DeepCopy()
	object.SetNamespace(namespace)
	object.SetName(name)
	object.SetUID("")
	object.SetResourceVersion("")
	for _, f := range fields {
		if err := unstructured.SetNestedField(object.Object, f.value, f.path...); err != nil {
			return err
		}
	}
	body, err := object.MarshalJSON()
	if err != nil {
		return err
	}
	return s.api.Post().AbsPath(collections, resource).Param("fieldManager", fieldManager).
		SetHeader("Content-Type", "application/json").Body(body).Do(ctx).Error()
}

// sizes are the bytes of one served object of each kind.
type sizes struct{ cluster, machine int }

// checkSizes guards against a server that rewrites managedFields, which are half of a real object.
func (w *workload) checkSizes(ctx context.Context, s *server) (served sizes, err error) {
	check := func(kind, resource, name string) (int, error) {
		body, err := s.api.Get().AbsPath(collections, resource, name).DoRaw(ctx)
		if err != nil {
			return 0, fmt.Errorf("reading %s %s: %w", kind, name, err)
		}
		want := w.recorded[kind].size
		log.Printf("a %s is served as %d bytes; the recorded one has %d", kind, len(body), want)
		if math.Abs(float64(len(body))/float64(want)-1) > sizeTolerance {
			return 0, fmt.Errorf("a served %s is not of real size", kind)
		}
		return len(body), nil
	}
	if served.cluster, err = check("Cluster", "clusters", clusterName(0)); err == nil {
		served.machine, err = check("Machine", "machines", machineName(w.clusters-1, w.machines-1))
	}
	return served, err
}

// reset pauses every Cluster, and returns once the server's cache, which informers list from, is whole and agrees.
func (w *workload) reset(ctx context.Context, s *server) error {
	var problem error
	err := wait.PollUntilContextTimeout(ctx, 500*time.Millisecond, patience, true, func(ctx context.Context) (bool, error) {
		problem = w.pauseAll(ctx, s)
		return problem == nil, nil
	})
	if err != nil {
		return fmt.Errorf("pausing the Clusters: %w: %w", err, problem)
	}
	return nil
}

// pauseAll succeeds only if it found nothing left to do.
func (w *workload) pauseAll(ctx context.Context, s *server) error {
	machines, err := listCached(ctx, s, "machines", clusterLabel+"="+clusterName(w.clusters-1))
	if err != nil {
		return err
	}
	clusters, err := listCached(ctx, s, "clusters", "")
	if err != nil {
		return err
	}
	if len(clusters) != w.clusters || len(machines) != w.machines {
		return fmt.Errorf("the server has %d Clusters and the last has %d Machines, not %s", len(clusters), len(machines), w)
	}
	for _, cluster := range clusters {
		if !cluster.Spec.Paused {
			if err := patchCluster(ctx, s, cluster.Metadata.Name, `{"spec":{"paused":true}}`); err != nil {
				return err
			}
			err = fmt.Errorf("%s was not paused", cluster.Metadata.Name)
		}
	}
	return err
}

type listed struct {
	Metadata metav1.ObjectMeta
	Spec     struct{ Paused bool }
}

func listCached(ctx context.Context, s *server, resource, selector string) ([]listed, error) {
	body, err := s.api.Get().AbsPath(collections, resource).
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
		if err := patchCluster(ctx, s, clusterName(i%w.clusters), patch); err != nil {
			return err
		}
	}
	return nil
}

func unpause(ctx context.Context, s *server, cluster int) error {
	return patchCluster(ctx, s, clusterName(cluster), `{"spec":{"paused":null}}`)
}

func patchCluster(ctx context.Context, s *server, name, patch string) error {
	return s.api.Patch(types.MergePatchType).AbsPath(collections, "clusters", name).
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
