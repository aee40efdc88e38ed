package main

import (
	"context"
	"log"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// A start is what it took to get a process ready and idle.
type start struct {
	readyAfter, cpu, serverCPU time.Duration
	peak                       float64
}

// start runs a program until it has given that many requests, while the others are idle.
func (r *run) start(ctx context.Context, program program, requests int) (p *process, took start, err error) {
	before, err := r.server.cpu()
	if err != nil {
		return nil, took, err
	}
	if p, err = startProcess(program, r.server.kubeconfig); err != nil {
		return nil, took, err
	}
	r.processes = append(r.processes, p)
	if err := p.await(ctx, p.ready, "it was ready"); err != nil {
		return nil, took, err
	}
	took.readyAfter = time.Since(p.started)
	after, err := r.server.cpu()
	if err != nil {
		return nil, took, err
	}
	if _, err := p.awaitRequests(ctx, requests); err != nil {
		return nil, took, err
	}
	cpu, err := settle(p)
	if err != nil {
		return nil, took, err
	}
	took.cpu, took.serverCPU = cpu[0], after-before
	took.peak, err = p.mebibytes("VmHWM")
	return p, took, err
}

func (r *run) endTheLast() {
	last := len(r.processes) - 1
	r.processes[last].kill()
	r.processes = r.processes[:last]
}

// catchUp starts a program while every Cluster is running, so that it must request every machine.
func (r *run) catchUp(ctx context.Context, program program) error {
	var expected []target
	for cluster := range r.work.clusters {
		expected = append(expected, r.work.targets(cluster)...)
	}
	p, took, err := r.start(ctx, program, len(expected))
	if err != nil {
		return err
	}
	defer r.endTheLast()
	last, err := p.awaitRequests(ctx, len(expected))
	if err != nil {
		return err
	}
	f := r.figures[p.name]
	f[catchUpTime], f[catchUpCPU], f[catchUpMemory] = last.Sub(p.started).Seconds(), took.cpu.Seconds(), took.peak
	given, err := p.requests()
	if err != nil {
		return err
	}
	return compareRequests(p.name, given, expected)
}

// firstSync starts a program on a quarter of the fleet, and then on all of it. The second process stays.
func (r *run) firstSync(ctx context.Context, program program) error {
	narrowed := program
	narrowed.command = slices.Concat(program.command, []string{"--namespace", smallNamespace})
	_, small, err := r.start(ctx, narrowed, 0)
	if err != nil {
		return err
	}
	r.endTheLast()

	if program.name == "kubewake" {
		// A copy, to which a rule is added later.
		program.command = []string{kubewake, "run", r.rulesFile()}
		if err := r.writeRules(""); err != nil {
			return err
		}
	}
	_, took, err := r.start(ctx, program, 0)
	if err != nil {
		return err
	}
	log.Printf("  %s is ready after %.1f s", program.name, took.readyAfter.Seconds())
	perCluster := 1 + r.work.machines
	if program.isWait() {
		perCluster += r.work.machines
	}
	f := r.figures[program.name]
	f[readyTime], f[syncCPU], f[serverCPU] = took.readyAfter.Seconds(), took.cpu.Seconds(), took.serverCPU.Seconds()
	f[objectMemory] = (took.peak - small.peak) * (1 << 20) / float64(r.work.inDefault()*perCluster)
	return nil
}

func (r *run) rulesFile() string {
	return filepath.Join(r.server.folder, filepath.Base(moveRule))
}

func (r *run) writeRules(more string) error {
	rules, err := os.ReadFile(moveRule)
	if err != nil {
		return err
	}
	return os.WriteFile(r.rulesFile(), append(rules, more...), 0o644)
}
