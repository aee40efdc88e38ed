// Command driver measures kubewake beside its peers on one real API server. scripts/bench builds everything and
// runs it from the top of the repository.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/go-logr/logr"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

// A program takes part in the benchmark.
type program struct {
	name    string
	label   string
	command []string
}

const (
	kubewake   = "target/dist/kubewake"
	controller = "target/peers/controller"
	kubeRS     = "target/dist/examples/peer-kube-rs"
	moveRule   = "examples/move.rules.yaml"
	byMetadata = "kubewake-metadata"
	// The names of the programs that do the job as a wait end in this.
	asWait = "-wait"
)

var programs = []program{
	{"kubewake", "kubewake", []string{kubewake, "run", moveRule}},
	{byMetadata, "kubewake, metadata", []string{kubewake, "run", "benches/peers/metadata.rules.yaml"}},
	{"controller-runtime", "controller-runtime", []string{controller}},
	{"tuned", "tuned controller-runtime", []string{controller, "--tuned"}},
	{"kube-rs", "kube-rs", []string{kubeRS}},
	{"floor", "hard-coded floor", []string{"target/dist/examples/peer-floor"}},
	{"kubewake" + asWait, "kubewake, wait", []string{kubewake, "run", "examples/waits/move.rules.yaml"}},
	{"controller-runtime" + asWait, "controller-runtime, wait", []string{controller, "--wait"}},
	{"tuned" + asWait, "tuned controller-runtime, wait", []string{controller, "--tuned", "--wait"}},
	{"kube-rs" + asWait, "kube-rs, wait", []string{kubeRS, "--wait"}},
	{"kube-rs-controller" + asWait, "kube-rs Controller", []string{"target/dist/examples/peer-kube-rs-controller"}},
	{"tracked" + asWait, "kubewake, tracked", []string{"target/dist/peer-tracked"}},
}

func (p program) isWait() bool {
	return strings.HasSuffix(p.name, asWait)
}

// canList tells whether it starts to watch VSphereMachines on SIGHUP.
func (p program) canList() bool {
	return !p.isWait() && p.name != "floor" && p.name != byMetadata
}

type options struct {
	programs []program
	runs     int
	clusters int
	machines int // of each Cluster
	ignored  int
	wakes    int
	timed    int // of each program
	data     string
	chart    string
	loadOnly bool
	entered  int
}

func main() {
	log.SetFlags(log.Ltime)
	ctrllog.SetLogger(logr.Discard())
	opts, err := parseOptions(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(2)
	}
	// The servers have process groups of their own, so a signal must end in an orderly stop, never in sudden death.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	if err := bench(ctx, opts); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func parseOptions(args []string) (options, error) {
	var opts options
	var names []string
	for _, p := range programs {
		names = append(names, p.name)
	}
	flags := flag.NewFlagSet("scripts/bench", flag.ExitOnError)
	only := flags.String("only", strings.Join(names, ","), "the `programs` to measure")
	flags.IntVar(&opts.runs, "runs", 5, "runs to take the medians of")
	flags.IntVar(&opts.clusters, "clusters", 1000, "Clusters to load")
	flags.IntVar(&opts.machines, "machines", 20, "Machines of each Cluster")
	flags.IntVar(&opts.ignored, "ignored", 3000, "status updates in a run that wake nothing")
	flags.IntVar(&opts.wakes, "wakes", 100, "unpauses in a run whose CPU is measured")
	flags.IntVar(&opts.timed, "timed", 40, "unpauses in a run, for each program, whose latency is measured")
	flags.StringVar(&opts.data, "data", "", "keep the loaded objects in this `folder`, and reuse those that are there")
	flags.BoolVar(&opts.loadOnly, "load-only", false, "fill the folder of --data and stop")
	flags.IntVar(&opts.entered, "workload-clusters", 0, "measure only what kubewake holds for up to this `many` workload clusters")
	flags.StringVar(&opts.chart, "chart", "", "write an SVG chart to this `file`")
	if err := flags.Parse(args); err != nil {
		return opts, err
	}
	if flags.NArg() > 0 {
		return opts, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	chosen := strings.Split(*only, ",")
	for _, name := range chosen {
		if !slices.Contains(names, name) {
			return opts, fmt.Errorf("--only: %q is none of %s", name, strings.Join(names, ", "))
		}
	}
	opts.programs = slices.DeleteFunc(slices.Clone(programs), func(p program) bool { return !slices.Contains(chosen, p.name) })
	if min(opts.runs, opts.clusters, opts.machines, opts.ignored, opts.wakes, opts.timed) < 1 {
		return opts, errors.New("--runs, --clusters, --machines, --ignored, --wakes and --timed must be at least 1")
	}
	unpauses := 1 + opts.wakes
	for _, p := range opts.programs {
		unpauses += opts.timed
		if p.canList() {
			unpauses += opts.timed
		}
	}
	if unpauses > opts.clusters {
		return opts, fmt.Errorf("a run unpauses %d Clusters of %d: raise --clusters, or lower --wakes or --timed", unpauses, opts.clusters)
	}
	if opts.loadOnly && opts.data == "" {
		return opts, errors.New("--load-only needs --data")
	}
	return opts, nil
}

func bench(ctx context.Context, opts options) (err error) {
	if opts.entered > 0 {
		return workloadClusters(ctx, opts.entered)
	}
	for _, p := range opts.programs {
		if _, err := os.Stat(p.command[0]); err != nil && !opts.loadOnly {
			return fmt.Errorf("%s is not built: %w", p.name, err)
		}
	}
	work, err := newWorkload(opts.clusters, opts.machines)
	if err != nil {
		return err
	}
	data := dataFolder(opts.data)
	loaded, err := data.holds(work)
	if err != nil {
		return err
	}
	server, err := startServer(data.etcd())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.stop()) }()
	if !loaded {
		if err := work.load(ctx, server); err != nil {
			return err
		}
		if err := data.markLoaded(work); err != nil {
			return err
		}
	}
	served, err := work.checkSizes(ctx, server)
	if err != nil || opts.loadOnly {
		return err
	}

	results := results{}
	for i := range opts.runs {
		log.Printf("run %d of %d", i+1, opts.runs)
		// Whatever it costs to be first or last falls on each program in turn.
		first := i % len(opts.programs)
		figures, err := measure(ctx, server, work, opts, slices.Concat(opts.programs[first:], opts.programs[:first]))
		if err != nil {
			return fmt.Errorf("run %d: %w", i+1, err)
		}
		results.add(figures)
	}
	fmt.Print(tables(opts.programs, results), ratioTable(results), conditions(opts, served, server))
	if opts.chart == "" {
		return nil
	}
	return os.WriteFile(opts.chart, []byte(chart(opts.programs, results)), 0o644)
}
