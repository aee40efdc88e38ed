package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// A server is etcd and kube-apiserver on loopback.
type server struct {
	env        *envtest.Environment
	api        rest.Interface
	version    string
	kubeconfig string // a file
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
			schemaless(capiGroup, "Cluster"),
			schemaless(capiGroup, "Machine"),
			schemaless(targetGroup, targetKind),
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
	file, err := os.CreateTemp("", "kubewake-bench-*.kubeconfig")
	if err != nil {
		return err
	}
	s.kubeconfig = file.Name()
	_, err = file.Write(s.env.KubeConfig)
	return errors.Join(err, file.Close())
}

func (s *server) stop() error {
	err := s.env.ControlPlane.Stop()
	if s.kubeconfig != "" {
		err = errors.Join(err, os.Remove(s.kubeconfig))
	}
	return err
}

// schemaless has no status subresource, so that one write creates an object with its status.
func schemaless(group, kind string) *apiextensionsv1.CustomResourceDefinition {
	plural := strings.ToLower(kind) + "s"
	return &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: plural + "." + group},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: group,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: kind, Plural: plural},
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
