package kubewake

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// A request is one line of the stream.
type request struct {
	Target identity `json:"target"`
	Cause  cause    `json:"cause"`
	// How far kubewake had got in each kind of a wait. A rule's request has none.
	ResourceVersions []kindVersion `json:"resourceVersions"`
}

type kindVersion struct {
	Group           string `json:"group"`
	Kind            string `json:"kind"`
	ResourceVersion string `json:"resourceVersion"`
}

type identity struct {
	Group     string `json:"group"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

func (i identity) key() client.ObjectKey {
	return client.ObjectKey{Namespace: i.Namespace, Name: i.Name}
}

func (i identity) groupKind() schema.GroupKind {
	return schema.GroupKind{Group: i.Group, Kind: i.Kind}
}

type cause struct {
	identity
	Event           string `json:"event"`
	ResourceVersion string `json:"resourceVersion"`
	CatchUp         bool   `json:"catchUp"`
	Cluster         string `json:"cluster"` // empty for the manager's own
}

type pace struct {
	firstRetry, slowestRetry time.Duration
	silence                  time.Duration // after which a connection counts as dead
}

// The server's heartbeat comes every 10 s.
var defaultPace = pace{firstRetry: 250 * time.Millisecond, slowestRetry: 15 * time.Second, silence: 30 * time.Second}

// A target's name comes from a field of some object, so it can be as long as one. A line past the limit ends the
// connection, and the next catch-up would bring it again.
const maxLineBytes = 64 << 20

// A stream is the way to one subscription.
type stream struct {
	client    *http.Client
	url       string
	tokenFile string
	pace      pace
	restarts  chan struct{}
}

func newStream(address string, query url.Values, tokenFile string, pace pace) (*stream, error) {
	// No proxy and no redirect: the token goes to the given address alone.
	transport := &http.Transport{DisableKeepAlives: true}
	if path, ok := strings.CutPrefix(address, "unix:"); ok {
		if path == "" {
			return nil, errors.New(`"unix:" needs the socket's path`)
		}
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", path)
		}
		address = "localhost"
	}
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	base, err := url.Parse(address)
	if err != nil {
		return nil, err
	}
	if base.Scheme != "http" && base.Scheme != "https" || base.Host == "" {
		return nil, fmt.Errorf("%q is none of host:port, an http or https URL, and unix:PATH", base.Redacted())
	}
	endpoint := base.JoinPath("v1", "requests")
	endpoint.RawQuery = query.Encode()
	noRedirect := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	httpClient := &http.Client{Transport: transport, CheckRedirect: noRedirect}
	return &stream{httpClient, endpoint.String(), tokenFile, pace, make(chan struct{}, 1)}, nil
}

// restart ends the connection, for the sake of the catch-up that opens the next.
func (s *stream) restart() {
	select {
	case s.restarts <- struct{}{}:
	default:
	}
}

// follow reconnects until ctx ends. It retries a refusal too, since tokens rotate and rules reload.
// The catch-up that opens each connection covers the time between two.
func (s *stream) follow(ctx context.Context, deliver func(request)) {
	delay := s.pace.firstRetry
	for {
		opened := time.Now()
		err := s.read(ctx, deliver)
		if ctx.Err() != nil {
			return
		}
		// Only a connection that lasted resets the delay, or a server that keeps crashing would get a storm of catch-ups.
		if time.Since(opened) > s.pace.slowestRetry {
			delay = s.pace.firstRetry
		}
		log.FromContext(ctx).Error(err, "No stream of requests; connecting again", "after", delay)
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait.Jitter(delay, 0.2)):
		}
		delay = min(2*delay, s.pace.slowestRetry)
	}
}

// read follows one connection, and returns why it ended.
func (s *stream) read(ctx context.Context, deliver func(request)) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(s.pace.silence, func() { cancel(fmt.Errorf("no heartbeat for %s", s.pace.silence)) })
	defer watchdog.Stop()
	go func() {
		select {
		case <-s.restarts:
			cancel(errors.New("a cache was behind requests that are forgotten, so a catch-up is needed"))
		case <-ctx.Done():
		}
	}()

	body, err := s.open(ctx)
	if err != nil {
		return err
	}
	defer body.Close()
	log.FromContext(ctx).Info("Subscribed")
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxLineBytes)
	for lines.Scan() {
		watchdog.Reset(s.pace.silence)
		if len(bytes.TrimSpace(lines.Bytes())) == 0 {
			continue
		}
		r, err := parseRequest(lines.Bytes())
		if err != nil {
			log.FromContext(ctx).Error(err, "Skipping a line that is no request")
			continue
		}
		deliver(r)
	}
	if err := lines.Err(); err != nil {
		return err
	}
	return errors.New("kubewake closed the stream")
}

func (s *stream) open(ctx context.Context) (io.ReadCloser, error) {
	get, err := http.NewRequestWithContext(ctx, http.MethodGet, s.url, nil)
	if err != nil {
		return nil, err
	}
	if s.tokenFile != "" {
		token, err := os.ReadFile(s.tokenFile)
		if err != nil {
			return nil, fmt.Errorf("reading the token: %w", err)
		}
		get.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	}
	response, err := s.client.Do(get)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		reason, _ := io.ReadAll(io.LimitReader(response.Body, 1024)) // the status alone is still worth reporting
		return nil, fmt.Errorf("kubewake answered %s: %q", response.Status, bytes.TrimSpace(reason))
	}
	return response.Body, nil
}

func parseRequest(line []byte) (request, error) {
	var r request
	if err := json.Unmarshal(line, &r); err != nil {
		return r, err
	}
	if r.Target.Name == "" {
		return r, errors.New("target.name is missing")
	}
	return r, nil
}
