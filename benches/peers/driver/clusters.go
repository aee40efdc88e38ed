package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

const (
	nodeWait        = "examples/waits/node.rules.yaml"
	nodesPerCluster = 20
)

// workloadClusters shows what kubewake holds for each cluster that a wait enters. They are all this one server.
func workloadClusters(ctx context.Context, most int) (err error) {
	s, err := startServer("")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.stop()) }()
	err = inParallel(ctx, nodesPerCluster, func(ctx context.Context, node int) error {
		return post(ctx, s, "/api/v1/nodes", fmt.Sprint("node-", node), fields{"spec": fields{"providerID": fmt.Sprint("vm://", node)}})
	})
	if err != nil {
		return err
	}
	p, err := startProcess(program{name: "kubewake", command: []string{kubewake, "run", nodeWait}}, s.kubeconfig)
	if err != nil {
		return err
	}
	defer p.kill()
	if err := p.await(ctx, p.ready, "it was ready"); err != nil {
		return err
	}

	fmt.Print("| workload clusters | memory, MiB | connections |\n|--:|--:|--:|\n")
	for added, quarter := 0, 0; quarter <= 4; quarter++ {
		for ; added < most*quarter/4; added++ {
			if err := addCluster(ctx, s, clusterName(added)); err != nil {
				return err
			}
		}
		// A Machine is requested once its cluster's Nodes are listed.
		if _, err := p.awaitRequests(ctx, added); err != nil {
			return err
		}
		if _, err := settle(p); err != nil {
			return err
		}
		memory, err := p.mebibytes("VmRSS")
		if err != nil {
			return err
		}
		fmt.Printf("| %d | %s | %d |\n", added, number(memory), p.sockets())
	}
	fmt.Printf("\nEach has %d Nodes. kube-apiserver %s; %s.\n", nodesPerCluster, s.version, hardware())
	return nil
}

type fields map[string]any

func addCluster(ctx context.Context, s *server, name string) error {
	const version = capiGroup + "/" + capiVersion
	initialized := fields{"conditions": []fields{{"type": "ControlPlaneInitialized", "status": "True"}}}
	return errors.Join(
		post(ctx, s, "/api/v1/namespaces/"+namespace+"/secrets", name+"-kubeconfig", fields{"data": fields{"value": s.env.KubeConfig}}),
		post(ctx, s, clusterKind.path(namespace), name, fields{"apiVersion": version, "kind": "Cluster", "status": initialized}),
		post(ctx, s, machineKind.path(namespace), name,
			fields{"apiVersion": version, "kind": "Machine", "spec": fields{"clusterName": name, "providerID": "vm://0"}}),
	)
}

func post(ctx context.Context, s *server, path, name string, object fields) error {
	object["metadata"] = fields{"name": name}
	body, err := json.Marshal(object)
	if err != nil {
		return err
	}
	return s.api.Post().AbsPath(path).SetHeader("Content-Type", "application/json").Body(body).Do(ctx).Error()
}

func (p *process) sockets() (count int) {
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", p.cmd.Process.Pid)) // the pattern is well formed
	for _, file := range files {
		if target, err := os.Readlink(file); err == nil && strings.HasPrefix(target, "socket:") {
			count++
		}
	}
	return count
}
