package main

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"
)

var labels = map[string]string{
	"kubewake":           "kubewake",
	"controller-runtime": "controller-runtime",
	"tuned":              "tuned controller-runtime",
	"kube-rs":            "kube-rs",
	"floor":              "hard-coded floor",
}

// A goal bounds kubewake's figure as a share of a peer's.
type goal struct {
	metric metric
	peer   string
	atMost float64
	text   string
}

var goals = []goal{
	{peakMemory, "tuned", 1.0 / 10, "1/10"},
	{syncCPU, "tuned", 1.0 / 3, "1/3"},
	{ignoredCPU, "kube-rs", 1.0 / 2, "1/2"},
	{ignoredCPU, "floor", 1.3, "1.3"},
	{wakeCPU, "tuned", 1.0 / 4, "1/4"},
}

func table(programs []program, r results) string {
	var out strings.Builder
	fmt.Fprintf(&out, "| | %s |\n|---|%s\n", strings.Join(headings[:], " | "), strings.Repeat("--:|", len(headings)))
	for _, p := range programs {
		fmt.Fprintf(&out, "| %s |", labels[p.name])
		for m := range metrics {
			fmt.Fprintf(&out, " %s |", r.of(p.name, m))
		}
		out.WriteString("\n")
	}
	return out.String()
}

// targetTable has a row for each target whose two programs were measured.
func targetTable(r results) string {
	if r["kubewake"] == nil {
		return ""
	}
	var rows strings.Builder
	for _, g := range goalsFor(r) {
		ratio, verdict := r.ratio(g.peer, g.metric), "missed"
		if ratio.median <= g.atMost {
			verdict = "met"
		}
		name, _, _ := strings.Cut(headings[g.metric], ",")
		fmt.Fprintf(&rows, "| %s | %s | %s | %s | %s |\n", name, labels[g.peer], ratio, g.text, verdict)
	}
	if rows.Len() == 0 {
		return ""
	}
	return "\n| | against | kubewake's ratio | target, at most | |\n|---|---|--:|--:|---|\n" + rows.String()
}

func goalsFor(r results) []goal {
	var measured []goal
	for _, g := range goals {
		if r[g.peer] != nil {
			measured = append(measured, g)
		}
	}
	fastest := ""
	for _, peer := range []string{"controller-runtime", "tuned", "kube-rs"} {
		if r[peer] != nil && (fastest == "" || r.of(peer, latency).median < r.of(fastest, latency).median) {
			fastest = peer
		}
	}
	if fastest == "" {
		return measured
	}
	// The noise is how far that peer's own runs stray from their median: half of their range.
	best := r.of(fastest, latency)
	noise := (best.high - best.low) / 2 / best.median
	return append(measured, goal{latency, fastest, 1 + noise, fmt.Sprintf("1 + noise of %.2f", noise)})
}

func conditions(opts options, served sizes, serverVersion string) string {
	return fmt.Sprintf(`
Medians of %d runs, with the lowest and the highest. In every run, every program gave the same requests.

- Objects: %d Clusters of %d bytes and %d Machines of %d bytes.
- Each run: %d ignored status updates, %d wake-ups of %d machines, and %d more for each program's latency.
- Software: kube-apiserver %s, controller-runtime %s, %s.
- Hardware: %s.
`, opts.runs, opts.clusters, served.cluster, opts.clusters*opts.machines, served.machine,
		opts.ignored, opts.wakes, opts.machines, opts.timed,
		serverVersion, moduleVersion("sigs.k8s.io/controller-runtime"), runtime.Version(), hardware())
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
