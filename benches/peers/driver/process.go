package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// patience bounds every wait, so that a stuck program fails the benchmark.
const patience = 3 * time.Minute

var (
	readyLine    = regexp.MustCompile(`\bready\b`)
	reloadedLine = regexp.MustCompile(`\breloaded\b`)
)

// A process is a running program.
type process struct {
	program
	cmd      *exec.Cmd
	started  time.Time
	ready    chan struct{}
	reloaded chan struct{}
	ended    chan struct{}
	progress chan struct{}

	mu      sync.Mutex
	lines   [][]byte // decoded only at the end, to stay out of the latency
	lastAt  time.Time
	lastLog []string
}

func startProcess(p program, kubeconfig string) (*process, error) {
	cmd := exec.Command(p.command[0], p.command[1:]...)
	// Nothing else, so that no proxy, GOGC or setting of kubewake changes the result.
	cmd.Env = []string{"KUBECONFIG=" + kubeconfig}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	stderr, err := cmd.StderrPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("starting %s: %w", p.name, err)
	}
	proc := &process{
		program: p, cmd: cmd, started: time.Now(),
		ready: make(chan struct{}), reloaded: make(chan struct{}), ended: make(chan struct{}), progress: make(chan struct{}, 1),
	}
	go func() {
		var readers sync.WaitGroup
		readers.Go(func() { proc.readRequests(stdout) })
		readers.Go(func() { proc.readLog(stderr) })
		readers.Wait()
		_ = cmd.Wait() // the status stays in cmd.ProcessState
		close(proc.ended)
	}()
	return proc, nil
}

func (p *process) readRequests(stdout io.Reader) {
	for lines := bufio.NewReader(stdout); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return
		}
		p.mu.Lock()
		p.lines, p.lastAt = append(p.lines, line), time.Now()
		p.mu.Unlock()
		select {
		case p.progress <- struct{}{}:
		default:
		}
	}
}

func (p *process) readLog(stderr io.Reader) {
	markReady, markReloaded := sync.OnceFunc(func() { close(p.ready) }), sync.OnceFunc(func() { close(p.reloaded) })
	for lines := bufio.NewReader(stderr); ; {
		line, err := lines.ReadString('\n')
		p.mu.Lock()
		p.lastLog = append(p.lastLog[max(0, len(p.lastLog)-20):], line)
		p.mu.Unlock()
		if readyLine.MatchString(line) {
			markReady()
		}
		if reloadedLine.MatchString(line) {
			markReloaded()
		}
		if err != nil {
			return
		}
	}
}

// await waits for a signal; what says what that would mean.
func (p *process) await(ctx context.Context, signal <-chan struct{}, what string) error {
	var problem string
	select {
	case <-signal:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-p.ended:
		problem = fmt.Sprintf("ended (%s)", p.cmd.ProcessState)
	case <-time.After(patience):
		problem = fmt.Sprintf("was silent for %s", patience)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return fmt.Errorf("%s %s before %s, with %d requests given. Its log ends:\n%s",
		p.name, problem, what, len(p.lines), strings.Join(p.lastLog, ""))
}

// awaitRequests waits until the program has given that many in all, and returns when the last one came.
func (p *process) awaitRequests(ctx context.Context, count int) (time.Time, error) {
	what := fmt.Sprintf("request %d", count)
	for {
		p.mu.Lock()
		given, at := len(p.lines), p.lastAt
		p.mu.Unlock()
		if given >= count {
			return at, nil
		}
		if err := p.await(ctx, p.progress, what); err != nil {
			return at, err
		}
	}
}

func (p *process) requests() ([]target, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	targets := make([]target, len(p.lines))
	for i, line := range p.lines {
		var request struct{ Target target }
		if err := json.Unmarshal(line, &request); err != nil {
			return nil, fmt.Errorf("line %d of %s's output is no request: %w", i+1, p.name, err)
		}
		targets[i] = request.Target
	}
	return targets, nil
}

// cpuOf reads a process's CPU clock, which counts nanoseconds and includes threads that have ended.
func cpuOf(pid int) (time.Duration, error) {
	// The clock's id is what clock_getcpuclockid(3) gives on Linux.
	clock := int32(^pid<<3 | 2)
	var now unix.Timespec
	if err := unix.ClockGettime(clock, &now); err != nil {
		return 0, fmt.Errorf("reading the CPU clock of process %d: %w", pid, err)
	}
	return time.Duration(now.Nano()), nil
}

func (p *process) signal(signal syscall.Signal) error {
	if err := p.cmd.Process.Signal(signal); err != nil {
		return fmt.Errorf("signalling %s: %w", p.name, err)
	}
	return nil
}

// mebibytes reads a size such as VmRSS from the process's status.
func (p *process) mebibytes(key string) (float64, error) {
	value, err := procValue(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid), key)
	if err != nil {
		return 0, err
	}
	return parseMebibytes(value)
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // fails only if it has ended
	<-p.ended
}

// procValue finds the first "key: value" line of a file in /proc.
func procValue(path, key string) (string, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(text)) {
		if k, value, _ := strings.Cut(line, ":"); strings.TrimSpace(k) == key {
			return strings.TrimSpace(value), nil
		}
	}
	return "", fmt.Errorf("%s has no %s", path, key)
}

func parseMebibytes(value string) (float64, error) {
	kibibytes, err := strconv.ParseFloat(strings.TrimSuffix(value, " kB"), 64)
	return kibibytes / 1024, err
}
