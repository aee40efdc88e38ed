package main

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
)

// A comparison gives some figures of one of kubewake's programs as shares of a peer's.
type comparison struct {
	program, peer string
}

var comparisons = []comparison{
	{byMetadata, "tuned"},
	{"kubewake", "tuned"},
	{"kubewake", "floor"},
	{"kubewake" + asWait, "tuned" + asWait},
	{"tracked" + asWait, "tuned" + asWait},
	{"tracked" + asWait, "kube-rs-controller" + asWait},
}

var compared = []metric{peakMemory, objectMemory, readyTime, syncCPU, ignoredCPU, wakeCPU, latency}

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

// ratioTable has a row for each comparison whose two programs were measured.
func ratioTable(r results) string {
	var rows strings.Builder
	for _, c := range comparisons {
		if r[c.program] == nil || r[c.peer] == nil {
			continue
		}
		fmt.Fprintf(&rows, "| %s | %s |", labelOf(c.program), labelOf(c.peer))
		for _, m := range compared {
			fmt.Fprintf(&rows, " %s |", r.ratio(c.program, c.peer, m))
		}
		rows.WriteString("\n")
	}
	if rows.Len() == 0 {
		return ""
	}
	var names []string
	for _, m := range compared {
		name, _, _ := strings.Cut(headings[m], ",")
		names = append(names, name)
	}
	return fmt.Sprintf("\n| The ratio of | to | %s |\n|---|---|%s\n%s", strings.Join(names, " | "), strings.Repeat("--:|", len(names)), rows.String())
}

func labelOf(name string) string {
	return programs[slices.IndexFunc(programs, func(p program) bool { return p.name == name })].label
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
