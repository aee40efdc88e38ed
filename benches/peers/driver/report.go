package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
)

// A goal bounds a figure of kubewake's as a share of a peer's.
type goal struct {
	program string
	metric  metric
	peer    string // or else the best one
	atMost  float64
	text    string
}

var goals = []goal{
	{"kubewake", readyTime, "", 1, "1"},
	{"kubewake", peakMemory, "tuned", 1.0 / 6, "1/6"},
	{"kubewake", objectMemory, "tuned", 1.0 / 10, "1/10"},
	{"kubewake", syncCPU, "tuned", 1.0 / 8, "1/8"},
	{"kubewake", ignoredCPU, "floor", 1.1, "1.1"},
	{"kubewake", wakeCPU, "floor", 1.5, "1.5"},
	{"kubewake", latency, "", 1, "1"},
	{"kubewake", listLatency, "", 1, "1"},
	{"kubewake" + asWait, peakMemory, "tuned" + asWait, 1.0 / 4, "1/4"},
	{"kubewake" + asWait, syncCPU, "tuned" + asWait, 1.0 / 3, "1/3"},
	{"kubewake" + asWait, ignoredCPU, "tuned" + asWait, 1.0 / 3, "1/3"},
	{"kubewake" + asWait, wakeCPU, "tuned" + asWait, 1.0 / 3, "1/3"},
}

// tables are three, since one with every metric would be too wide to read.
func tables(programs []program, r results) string {
	var out strings.Builder
	for _, part := range [][2]metric{{peakMemory, ignoredCPU}, {ignoredCPU, catchUpTime}, {catchUpTime, metrics}} {
		columns := headings[part[0]:part[1]]
		fmt.Fprintf(&out, "\n| | %s |\n|---|%s\n", strings.Join(columns, " | "), strings.Repeat("--:|", len(columns)))
		for _, p := range programs {
			fmt.Fprintf(&out, "| %s |", p.label)
			for m := part[0]; m < part[1]; m++ {
				fmt.Fprintf(&out, " %s |", r.of(p.name, m))
			}
			out.WriteString("\n")
		}
	}
	return out.String()
}

// targetTable has a row for each target whose two programs were measured.
func targetTable(r results) string {
	var rows strings.Builder
	for _, g := range goals {
		peer := slices.IndexFunc(programs, func(p program) bool { return p.name == cmp.Or(g.peer, r.bestPeer(g.metric)) })
		if peer < 0 || r[g.program] == nil || r[programs[peer].name] == nil {
			continue
		}
		if g.metric == latency || g.metric == listLatency {
			// The noise is how far that peer's own runs stray from their median: half of their range.
			best := r.of(programs[peer].name, g.metric)
			noise := (best.high - best.low) / 2 / best.median
			g.atMost, g.text = g.atMost+noise, fmt.Sprintf("%s + noise of %.2f", g.text, noise)
		}
		ratio, verdict := r.ratio(g.program, programs[peer].name, g.metric), "missed"
		if ratio.median <= g.atMost {
			verdict = "met"
		}
		name, _, _ := strings.Cut(headings[g.metric], ",")
		fmt.Fprintf(&rows, "| %s | %s | %s | %s | %s |\n", name, programs[peer].label, ratio, g.text, verdict)
	}
	if rows.Len() == 0 {
		return ""
	}
	return "\n| | against | kubewake's ratio | target, at most | |\n|---|---|--:|--:|---|\n" + rows.String()
}

// bestPeer leaves out the floor, which nobody could run.
func (r results) bestPeer(m metric) (best string) {
	for _, peer := range []string{"controller-runtime", "tuned", "kube-rs"} {
		if r[peer] != nil && (best == "" || r.of(peer, m).median < r.of(best, m).median) {
			best = peer
		}
	}
	return best
}

func conditions(opts options, served sizes, s *server) string {
	return fmt.Sprintf(`
Medians of %d runs, with the lowest and the highest. In every run, every program gave the same requests.

- Objects: %d Clusters of %d bytes, %d Machines of %d bytes, and as many VSphereMachines of %d bytes.
- Each run: %d ignored status updates, %d wake-ups of %d machines, and up to %d more for each latency.
- Software: kube-apiserver %s on etcd %s, controller-runtime %s, %s.
- Hardware: %s.
`, opts.runs, opts.clusters, served[clusterKind], opts.clusters*opts.machines, served[machineKind], served[vmKind],
		opts.ignored, opts.wakes, opts.machines, opts.timed,
		s.version, s.etcdVersion, moduleVersion("sigs.k8s.io/controller-runtime"), runtime.Version(), hardware())
}

func moduleVersion(path string) string {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if module.Path == path {
				return module.Version
			}
		}
	}
	return "of unknown version"
}

// hardware leaves out what the machine does not tell.
func hardware() string {
	text := fmt.Sprintf("%d cores", runtime.NumCPU())
	if model, err := procValue("/proc/cpuinfo", "model name"); err == nil {
		text += " of " + model
	}
	if total, err := procValue("/proc/meminfo", "MemTotal"); err == nil {
		if mebibytes, err := parseMebibytes(total); err == nil {
			text += fmt.Sprintf(", %.0f GiB", mebibytes/1024)
		}
	}
	return fmt.Sprintf("%s, %s/%s, shared with etcd and the API server", text, runtime.GOOS, runtime.GOARCH)
}
