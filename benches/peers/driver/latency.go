package main

import (
	"context"
	"fmt"
	"syscall"
	"time"
)

// Like the peers' new watch, it takes whole VSphereMachines and requests nothing.
const anotherRule = `
  - {name: another, watch: VSphereMachine.infrastructure.cluster.x-k8s.io, when: object.spec.numCPUs > 1000}
`

// latencies times each program while the others are stopped, since programs that share cores delay one another.
// They take short turns, so that a slow spell of the server falls on all. Afterwards each has answered every unpause.
func (r *run) latencies(ctx context.Context, timed int) error {
	const turn = 5
	for _, p := range r.processes {
		if err := p.signal(syscall.SIGSTOP); err != nil {
			return err
		}
	}
	times := map[string][]float64{}
	for left := timed; left > 0; left -= turn {
		err := r.inTurns(ctx, func(p *process) error {
			milliseconds, err := r.wake(ctx, min(left, turn), p)
			if err == nil {
				times[p.name] = append(times[p.name], milliseconds...)
				r.figures[p.name][latency] = summarize(times[p.name]).median
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	if err := r.inTurns(ctx, func(p *process) error { return r.latencyDuringList(ctx, p, timed) }); err != nil {
		return err
	}
	return r.inTurns(ctx, func(*process) error { return nil })
}

// inTurns lets each stopped program work through what it missed, and stops it again after `do`.
func (r *run) inTurns(ctx context.Context, do func(*process) error) error {
	for _, p := range r.processes {
		if err := p.signal(syscall.SIGCONT); err != nil {
			return err
		}
		if _, err := p.awaitRequests(ctx, len(r.expected)); err != nil {
			return err
		}
		if _, err := settle(p); err != nil {
			return err
		}
		if err := do(p); err != nil {
			return err
		}
		if err := p.signal(syscall.SIGSTOP); err != nil {
			return err
		}
	}
	return nil
}

// latencyDuringList has the program start to watch VSphereMachines, and times it until those are listed.
func (r *run) latencyDuringList(ctx context.Context, p *process, timed int) error {
	if !p.canList() {
		return nil
	}
	if p.name == "kubewake" {
		if err := r.writeRules(anotherRule); err != nil {
			return err
		}
	}
	if err := p.signal(syscall.SIGHUP); err != nil {
		return err
	}
	// Discovery comes first.
	time.Sleep(200 * time.Millisecond)
	var times []float64
	for range timed {
		milliseconds, err := r.wake(ctx, 1, p)
		if err != nil {
			return err
		}
		if isClosed(p.reloaded) {
			break
		}
		times = append(times, milliseconds...)
	}
	if times == nil {
		return fmt.Errorf("%s had listed the VSphereMachines before it could be timed: raise --clusters", p.name)
	}
	r.figures[p.name][listLatency] = summarize(times).median
	return p.await(ctx, p.reloaded, "it had listed the VSphereMachines")
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
