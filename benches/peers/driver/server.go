package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// A server is etcd and kube-apiserver on loopback.
type server struct {
	env         *envtest.Environment
	api         rest.Interface
	version     string
	etcdVersion string
	pids        []int
	folder      string // for the kubeconfig and for rules
	kubeconfig  string // a file
}

// startServer keeps etcd's files in etcdFolder, or in a temporary folder if that is empty.
func startServer(etcdFolder string) (*server, error) {
	if os.Getenv("KUBEBUILDER_ASSETS") == "" {
		return nil, errors.New("set KUBEBUILDER_ASSETS to a folder that holds etcd and kube-apiserver")
	}
	s := &server{env: &envtest.Environment{
		// Left unset, an environment variable could send the load to somebody's real cluster.
		UseExistingCluster:       new(false),
		ControlPlaneStartTimeout: 2 * time.Minute,
		ControlPlaneStopTimeout:  time.Minute,
		ControlPlane:             envtest.ControlPlane{Etcd: &envtest.Etcd{DataDir: etcdFolder}},
		CRDInstallOptions:        envtest.CRDInstallOptions{MaxTime: time.Minute},
		CRDs: []*apiextensionsv1.CustomResourceDefinition{
			schemaless(clusterKind), schemaless(machineKind), schemaless(vmKind),
		},
	}}
	s.env.ControlPlane.GetAPIServer().Configure().
		Set("advertise-address", "127.0.0.1").
		Set("endpoint-reconciler-type", "none")
	if err := s.start(); err != nil {
		return nil, errors.Join(fmt.Errorf("starting the API server: %w", err), s.stop())
	}
	return s, nil
}

func (s *server) start() error {
	config, err := s.env.Start()
	if err != nil {
		return err
	}
	config.QPS = -1
	config.DisableCompression = true
	config.WarningHandlerWithContext = rest.NoWarnings{} // it would warn of each recorded finalizer's name
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return err
	}
	version, err := client.ServerVersion()
	if err != nil {
		return err
	}
	s.api, s.version = client.RESTClient(), version.GitVersion
	etcdVersion, err := exec.Command(s.env.ControlPlane.Etcd.Path, "--version").Output()
	if err != nil {
		return err
	}
	if _, err := fmt.Sscanf(string(etcdVersion), "etcd Version: %s", &s.etcdVersion); err != nil {
		return err
	}
	if s.pids, err = children(); err != nil {
		return err
	}
	if s.folder, err = os.MkdirTemp("", "kubewake-bench-"); err != nil {
		return err
	}
	kubeconfig, err := clientcmd.Load(s.env.KubeConfig)
	if err != nil {
		return err
	}
	// Compression would only move work between processes that share this machine.
	for _, cluster := range kubeconfig.Clusters {
		cluster.DisableCompression = true
	}
	s.kubeconfig = filepath.Join(s.folder, "kubeconfig")
	return clientcmd.WriteToFile(*kubeconfig, s.kubeconfig)
}

// children finds the two servers, whose ids envtest keeps to itself.
func children() (pids []int, err error) {
	statuses, _ := filepath.Glob("/proc/[0-9]*/status") // the pattern is well formed
	for _, status := range statuses {
		if parent, _ := procValue(status, "PPid"); parent == strconv.Itoa(os.Getpid()) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(status))) // it matched the pattern
			pids = append(pids, pid)
		}
	}
	if len(pids) != 2 {
		return nil, fmt.Errorf("found %d child processes in /proc, not etcd and kube-apiserver", len(pids))
	}
	return pids, nil
}

// cpu is that of etcd and kube-apiserver together.
func (s *server) cpu() (total time.Duration, err error) {
	for _, pid := range s.pids {
		used, err := cpuOf(pid)
		if err != nil {
			return 0, err
		}
		total += used
	}
	return total, nil
}

func (s *server) stop() error {
	return errors.Join(s.env.ControlPlane.Stop(), os.RemoveAll(s.folder))
}

// schemaless has no status subresource, so that one write creates an object with its status.
func schemaless(k kind) *apiextensionsv1.CustomResourceDefinition {
	return &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: k.plural() + "." + k.group},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: k.group,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: k.name, Plural: k.plural()},
			Scope: apiextensionsv1.NamespaceScoped,
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: capiVersion, Served: true, Storage: true,
				Schema: &apiextensionsv1.CustomResourceValidation{
					OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)},
				},
			}},
		},
	}
}
