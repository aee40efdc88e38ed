package main

import (
	"fmt"
	"slices"
	"strings"
)

type metric int

const (
	peakMemory metric = iota
	objectMemory
	readyTime
	syncCPU
	serverCPU
	ignoredCPU
	wakeCPU
	latency
	listLatency
	catchUpTime
	catchUpCPU
	catchUpMemory
	metrics // how many there are
)

var headings = [metrics]string{
	peakMemory:    "peak memory, MiB",
	objectMemory:  "each further object, bytes",
	readyTime:     "time to ready, s",
	syncCPU:       "first sync, CPU s",
	serverCPU:     "the server's first sync, CPU s",
	ignoredCPU:    "ignored event, CPU µs",
	wakeCPU:       "wake-up, CPU µs",
	latency:       "latency, ms",
	listLatency:   "latency during a list, ms",
	catchUpTime:   "catch-up, s",
	catchUpCPU:    "catch-up, CPU s",
	catchUpMemory: "catch-up, peak MiB",
}

// figures are one program's in one run. One that was not measured is zero.
type figures [metrics]float64

func (f *figures) String() string {
	var parts []string
	for m, value := range f {
		parts = append(parts, headings[m]+" "+number(value))
	}
	return strings.Join(parts, "; ")
}

// results hold each program's figures, a run at a time.
type results map[string][]*figures

func (r results) add(run map[string]*figures) {
	for name, f := range run {
		r[name] = append(r[name], f)
	}
}

func (r results) of(program string, m metric) summary {
	var values []float64
	for _, f := range r[program] {
		values = append(values, f[m])
	}
	return summarize(values)
}

// ratio divides a figure by the peer's within each run, since a machine's speed drifts between runs.
func (r results) ratio(program, peer string, m metric) summary {
	var ratios []float64
	for run, f := range r[program] {
		ratios = append(ratios, f[m]/r[peer][run][m])
	}
	return summarize(ratios)
}

type summary struct{ low, median, high float64 }

func summarize(values []float64) summary {
	sorted := slices.Sorted(slices.Values(values))
	n := len(sorted)
	return summary{sorted[0], (sorted[(n-1)/2] + sorted[n/2]) / 2, sorted[n-1]}
}

func (s summary) String() string {
	if s == (summary{}) {
		return ""
	}
	return fmt.Sprintf("%s (%s–%s)", number(s.median), number(s.low), number(s.high))
}

// number keeps three digits, and never uses an exponent for a large value.
func number(value float64) string {
	if value >= 99.95 {
		return fmt.Sprintf("%.0f", value)
	}
	return fmt.Sprintf("%#.3g", value)
}
