package kubewake_test

import (
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	kubewake "kubewake/clients/go"
)

const (
	annotation = "kubewake/requested-at"
	moveRules  = "../../examples/move.rules.yaml"
)

// Each cure is shown twice: on a Cluster that is stuck already, and on one that moves while kubewake runs.
func TestLiveMoveBug(t *testing.T) {
	server := startServer(t)

	t.Run("stuck, then cured by annotate with no change to the controller", func(t *testing.T) {
		site := server.startProvider(t, "annotate", func(manager.Manager, *builder.Builder) {})
		stuck := site.move("before")
		site.expectStuck("before", stuck)

		site.startKubewake(moveRules, "--sink", "annotate")
		site.expectCured(stuck)
		site.expectCured(site.move("during"))
	})

	t.Run("stuck, then cured by the source", func(t *testing.T) {
		address := freeAddress(t)
		site := server.startProvider(t, "stream", func(mgr manager.Manager, controller *builder.Builder) {
			controller.WatchesRawSource(kubewake.Source{
				Kind:    "VSphereMachine.infrastructure.cluster.x-k8s.io",
				Address: address,
				Manager: mgr,
				WaitFor: []client.Object{newCluster()},
				MaxWait: patience,
			})
		})
		stuck := site.move("before")
		site.expectStuck("before", stuck)

		site.startKubewake(moveRules, "--sink", "stream", "--stream-listen", address)
		site.expectCured(stuck)
		// The manager's cache lags, so this one request is of use only if the source holds it.
		moved := site.move("during")
		site.expectCured(moved)
		for _, name := range append(stuck, moved...) {
			if _, written := site.vsphereMachine(name).GetAnnotations()[annotation]; written {
				t.Errorf("%s was annotated, so the cure may not be the source's", name)
			}
		}
	})
}
