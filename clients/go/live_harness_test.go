package kubewake_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

const (
	// Only a failing test waits it out.
	patience = 90 * time.Second
	// How late the provider's cache learns that a Cluster's infrastructure is ready.
	cacheLag = time.Second
)

// A server is a real etcd and kube-apiserver on loopback.
type server struct {
	*envtest.Environment
	admin      client.Client
	kubeconfig string // a file
}

func startServer(t *testing.T) *server {
	for _, name := range []string{"KUBEBUILDER_ASSETS", "KUBEWAKE_BIN"} {
		if os.Getenv(name) != "" {
			continue
		}
		if os.Getenv("CI") == "true" {
			t.Fatalf("%s is not set, and in CI a skipped test is a failure: run scripts/test", name)
		}
		t.Skipf("%s is not set: run scripts/test", name)
	}
	ctrl.SetLogger(logr.Discard())
	s := &server{Environment: &envtest.Environment{
		// Left unset, an environment variable could point the test at somebody's real cluster.
		UseExistingCluster:       ptr.To(false),
		ControlPlaneStartTimeout: 2 * patience,
		ControlPlaneStopTimeout:  patience,
		CRDDirectoryPaths:        []string{"../../fixtures/crds/cluster-api.yaml", "../../fixtures/crds/vsphere.yaml"},
		ErrorIfCRDPathMissing:    true,
		CRDInstallOptions:        envtest.CRDInstallOptions{MaxTime: patience},
	}}
	s.ControlPlane.GetAPIServer().Configure().Set("advertise-address", "127.0.0.1").Set("endpoint-reconciler-type", "none")
	t.Cleanup(func() { must(t, s.Stop()) })
	_, err := s.Start()
	must(t, err)
	s.admin, err = client.New(s.Config, client.Options{})
	must(t, err)
	s.kubeconfig = filepath.Join(t.TempDir(), "kubeconfig")
	must(t, os.WriteFile(s.kubeconfig, s.KubeConfig, 0o600))
	return s
}

// A site is a namespace in which the provider runs.
type site struct {
	*server
	t         *testing.T
	namespace string
	provider  *provider
}

// newManager makes the site's namespace, and a manager that caches it.
func (s *site) newManager(server *rest.Config, byObject map[client.Object]cache.ByObject) manager.Manager {
	must(s.t, s.admin.Create(s.t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.namespace}}))
	log := logFile(s.t, "the manager")
	mgr, err := ctrl.NewManager(server, ctrl.Options{
		Logger:     funcr.New(func(_, entry string) { fmt.Fprintln(log, entry) }, funcr.Options{}),
		Metrics:    metrics.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: ptr.To(true)},
		Client:     client.Options{Cache: &client.CacheOptions{Unstructured: true}},
		Cache:      cache.Options{DefaultNamespaces: map[string]cache.Config{s.namespace: {}}, ByObject: byObject},
	})
	must(s.t, err)
	return mgr
}

func (s *site) startManager(mgr manager.Manager) {
	stopped := make(chan error)
	go func() { stopped <- mgr.Start(s.t.Context()) }()
	s.t.Cleanup(func() { must(s.t, <-stopped) })
}

func (s *server) startProvider(t *testing.T, namespace string, extend func(manager.Manager, *builder.Builder)) *site {
	at := &site{server: s, t: t, namespace: namespace}
	lag := func(cluster any) (any, error) {
		if hasInfrastructure(cluster) {
			time.Sleep(cacheLag)
		}
		return cluster, nil
	}
	mgr := at.newManager(s.Config, map[client.Object]cache.ByObject{newCluster(): {Transform: lag}})
	at.provider = &provider{Client: mgr.GetClient()}
	controller := at.provider.watches(mgr)
	extend(mgr, controller)
	must(t, controller.Complete(at.provider))
	at.startManager(mgr)

	// The first list is over once something has been reconciled. Until then it would wake every machine by itself.
	at.createCluster("first")
	at.expectOutcome(clusterPaused, at.createVSphereMachine("first", "first-vm"))
	return at
}

// startKubewake runs a rule file until the test ends, and waits until it is ready.
func (s *site) startKubewake(rules string, flags ...string) {
	args := []string{"run", rules, "--kubeconfig", s.kubeconfig, "--namespace", s.namespace}
	log := logFile(s.t, "kubewake")
	command := exec.CommandContext(s.t.Context(), os.Getenv("KUBEWAKE_BIN"), append(args, flags...)...)
	command.Env, command.Stderr = []string{"NO_COLOR=1"}, log
	must(s.t, command.Start())
	s.t.Cleanup(func() { _ = command.Wait() })
	s.eventually("kubewake is ready", func() bool {
		text, _ := os.ReadFile(log.Name())
		return strings.Contains(string(text), "ready:")
	})
}

// move does what `clusterctl move` and Cluster API do on the receiving side, and names the VSphereMachines.
func (s *site) move(name string) (machines []string) {
	cluster := s.createCluster(name)
	for i := range 2 {
		vm := s.createVSphereMachine(name, fmt.Sprintf("%s-vm-%d", name, i))
		reference := map[string]any{"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "VSphereMachine", "name": vm}
		spec := map[string]any{"clusterName": name, "infrastructureRef": reference}
		s.create(newObject("cluster.x-k8s.io", "Machine"), fmt.Sprintf("%s-machine-%d", name, i), name, spec)
		machines = append(machines, vm)
	}
	s.expectOutcome(clusterPaused, machines...)
	must(s.t, s.admin.Patch(s.t.Context(), cluster, merge(`{"spec":{"paused":null}}`)))
	s.expectOutcome(waitingForInfrastructure, machines...)
	ready := merge(`{"status":{"initialization":{"infrastructureProvisioned":true}}}`)
	must(s.t, s.admin.Status().Patch(s.t.Context(), cluster, ready))
	return machines
}

// expectStuck needs no guess at how long to wait. The provider has one worker, so once it has provisioned a later
// machine of the same Cluster, it has been through all that the Cluster's change put on its queue.
func (s *site) expectStuck(cluster string, machines []string) {
	s.awaitInCache(cluster, hasInfrastructure)
	s.expectOutcome(provisioned, s.createVSphereMachine(cluster, cluster+"-latecomer"))
	for _, name := range machines {
		if s.isProvisioned(name) {
			s.t.Fatalf("%s was provisioned without kubewake, so the provider does not have the bug", name)
		}
	}
}

func (s *site) expectCured(machines []string) {
	s.t.Helper()
	for _, name := range machines {
		s.eventually(name+" is provisioned", func() bool { return s.isProvisioned(name) })
	}
}

func (s *site) expectOutcome(want string, machines ...string) {
	s.t.Helper()
	for _, name := range machines {
		s.eventually(name+": "+want, func() bool {
			outcome, _ := s.provider.outcomes.Load(name)
			return outcome == want
		})
	}
}

func (s *site) createCluster(name string) client.Object {
	cluster := s.create(newCluster(), name, name, map[string]any{"paused": true})
	s.awaitInCache(name, isPaused)
	return cluster
}

func (s *site) createVSphereMachine(cluster, name string) string {
	return s.create(newVSphereMachine(), name, cluster, map[string]any{"template": "ubuntu"}).GetName()
}

func (s *site) create(object *unstructured.Unstructured, name, cluster string, spec map[string]any) client.Object {
	object.SetNamespace(s.namespace)
	object.SetName(name)
	object.SetLabels(map[string]string{clusterNameLabel: cluster})
	object.Object["spec"] = spec
	must(s.t, s.admin.Create(s.t.Context(), object))
	return object
}

func (s *site) awaitInCache(name string, holds func(any) bool) {
	s.eventually("the provider's cache shows the Cluster "+name, func() bool {
		cluster := newCluster()
		return s.provider.Get(s.t.Context(), client.ObjectKey{Namespace: s.namespace, Name: name}, cluster) == nil && holds(cluster)
	})
}

func (s *site) vsphereMachine(name string) client.Object {
	machine := newVSphereMachine()
	must(s.t, s.admin.Get(s.t.Context(), client.ObjectKey{Namespace: s.namespace, Name: name}, machine))
	return machine
}

func (s *site) isProvisioned(name string) bool {
	return isTrue(s.vsphereMachine(name), "status", "initialization", "provisioned")
}

func (s *site) eventually(what string, holds func() bool) {
	s.t.Helper()
	probe := func(context.Context) (bool, error) { return holds(), nil }
	if err := wait.PollUntilContextTimeout(s.t.Context(), 50*time.Millisecond, patience, true, probe); err != nil {
		s.t.Fatalf("waited in vain until %s", what)
	}
}

// logFile is shown if the test fails.
func logFile(t *testing.T, whose string) *os.File {
	file, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	t.Cleanup(func() {
		if text, _ := os.ReadFile(file.Name()); t.Failed() {
			t.Logf("the log of %s:\n%s", whose, text)
		}
		must(t, file.Close())
	})
	return file
}

func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
