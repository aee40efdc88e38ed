package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"
)

// A target is the object that a request wakes.
type target struct{ Group, Kind, Namespace, Name string }

// A run takes fresh processes through the workload once.
type run struct {
	server    *server
	work      *workload
	processes []*process
	unpaused  int                 // Clusters so far
	expected  []target            // requests so far
	figures   map[string]*figures // by program
}

func measure(ctx context.Context, s *server, work *workload, opts options, order []program) (map[string]*figures, error) {
	r := &run{server: s, work: work, figures: map[string]*figures{}}
	defer func() {
		for _, p := range r.processes {
			p.kill()
		}
	}()
	for _, p := range order {
		r.figures[p.name] = &figures{}
	}
	for _, paused := range []bool{false, true} {
		if err := work.setAll(ctx, s, paused); err != nil {
			return nil, err
		}
		start := r.catchUp
		if paused {
			start = r.firstSync
		}
		for _, p := range order {
			if err := start(ctx, p); err != nil {
				return nil, err
			}
		}
	}
	if err := r.events(ctx, opts.ignored, opts.wakes); err != nil {
		return nil, err
	}
	if err := r.latencies(ctx, opts.timed); err != nil {
		return nil, err
	}
	var wrong error
	for _, p := range r.processes {
		given, err := p.requests()
		if err != nil {
			return nil, err
		}
		wrong = errors.Join(wrong, compareRequests(p.name, given, r.expected))
		log.Printf("  %s: %s", p.name, r.figures[p.name])
	}
	return r.figures, wrong
}

// events measures CPU, with all programs watching the same writes, and then memory.
func (r *run) events(ctx context.Context, ignored, wakes int) error {
	log.Printf("  %d ignored updates, %d wake-ups", ignored, wakes)
	atStart, err := settle(r.processes...)
	if err != nil {
		return err
	}
	if err := r.work.churn(ctx, r.server, ignored); err != nil {
		return err
	}
	// A watch is ordered, so the answer to one wake-up proves that all before it was read. Its cost is taken off below.
	if _, err := r.wake(ctx, 1, r.processes...); err != nil {
		return err
	}
	afterIgnored, err := settle(r.processes...)
	if err != nil {
		return err
	}
	if _, err := r.wake(ctx, wakes, r.processes...); err != nil {
		return err
	}
	afterWakes, err := settle(r.processes...)
	if err != nil {
		return err
	}
	for i, p := range r.processes {
		f := r.figures[p.name]
		f[wakeCPU] = (afterWakes[i] - afterIgnored[i]).Seconds() * 1e6 / float64(wakes)
		f[ignoredCPU] = ((afterIgnored[i]-atStart[i]).Seconds()*1e6 - f[wakeCPU]) / float64(ignored)
		if f[peakMemory], err = p.mebibytes("VmHWM"); err != nil {
			return err
		}
	}
	return nil
}

// wake unpauses Clusters, each once the given processes have answered the one before.
// It returns the milliseconds from sending each write to the last request.
func (r *run) wake(ctx context.Context, count int, processes ...*process) ([]float64, error) {
	milliseconds := make([]float64, count)
	for i := range milliseconds {
		// Lets the server finish with the last write before the next is timed.
		time.Sleep(10 * time.Millisecond)
		r.expected = append(r.expected, r.work.targets(r.unpaused)...)
		sent := time.Now()
		if err := r.work.unpause(ctx, r.server, r.unpaused); err != nil {
			return nil, err
		}
		r.unpaused++
		for _, p := range processes {
			at, err := p.awaitRequests(ctx, len(r.expected))
			if err != nil {
				return nil, err
			}
			milliseconds[i] = max(milliseconds[i], at.Sub(sent).Seconds()*1e3)
		}
	}
	return milliseconds, nil
}

// settle waits until the processes are idle, so that a garbage collection counts for the work that caused it.
// It returns the CPU time of each.
func settle(processes ...*process) ([]time.Duration, error) {
	const interval, idle = 200 * time.Millisecond, 2 * time.Millisecond
	cpu := make([]time.Duration, len(processes))
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(interval) {
		busy := ""
		for i, p := range processes {
			now, err := cpuOf(p.cmd.Process.Pid)
			if err != nil {
				return nil, err
			}
			if cpu[i] == 0 || now-cpu[i] > idle {
				busy = p.name
			}
			cpu[i] = now
		}
		if busy == "" {
			return cpu, nil
		}
		if time.Now().After(deadline) {
			return nil, fmt.Errorf("%s keeps using CPU with nothing to do", busy)
		}
	}
}

// compareRequests wants each expected request exactly once, in any order, and no other.
func compareRequests(program string, given, expected []target) error {
	surplus := map[target]int{}
	for _, t := range given {
		surplus[t]++
	}
	for _, t := range expected {
		surplus[t]--
	}
	for _, t := range expected {
		if surplus[t] < 0 {
			return fmt.Errorf("%s gave no request for %v", program, t)
		}
	}
	for _, t := range given {
		if surplus[t] > 0 {
			return fmt.Errorf("%s gave a spare request for %v", program, t)
		}
	}
	return nil
}
