package kubewake

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

const (
	testKind = "VSphereMachine.infrastructure.cluster.x-k8s.io"
	patience = 10 * time.Second
)

// A sink stands in for kubewake, and hands each connection to the test.
type sink struct {
	*httptest.Server
	connections chan connection
}

type connection struct {
	*http.Request
	answer http.ResponseWriter
	close  func()
}

func newUnstartedSink(t *testing.T) *sink {
	s := &sink{connections: make(chan connection)}
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Only the test ends a connection that it took, so that it never writes to a finished one.
		open, end := context.WithCancel(t.Context())
		defer end()
		select {
		case s.connections <- connection{r, w, end}:
			<-open.Done()
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(s.Close)
	return s
}

func newSink(t *testing.T) *sink {
	s := newUnstartedSink(t)
	s.Start()
	return s
}

func (s *sink) accept(t *testing.T) connection {
	t.Helper()
	return receive(t, s.connections, "a connection")
}

func (c connection) send(lines ...string) {
	for _, line := range lines {
		_, _ = io.WriteString(c.answer, line+"\n")
	}
	c.answer.(http.Flusher).Flush()
}

func (c connection) refuse(status int, reason string) {
	http.Error(c.answer, reason, status)
	c.close()
}

// line is a request for fleet/target, caused by an event of the core kind's fleet/name.
func line(target, event, kind, name, resourceVersion string) string {
	return fmt.Sprintf(`{"rule":"r",`+
		`"target":{"group":"infrastructure.cluster.x-k8s.io","kind":"VSphereMachine","namespace":"fleet","name":%q},`+
		`"cause":{"event":%q,"group":"","kind":%q,"namespace":"fleet","name":%q,"resourceVersion":%q,"catchUp":false}}`,
		target, event, kind, name, resourceVersion)
}

// plain is a request whose cause no test waits for.
func plain(target string) string {
	return line(target, "update", "Pod", "p", "7")
}

// A subscriber stands in for a controller.
type subscriber struct {
	queued chan queued
	logs   chan string
	stop   func()
}

type queued struct {
	key      string
	priority int
}

func subscribe(t *testing.T, source Source) *subscriber {
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	s := &subscriber{make(chan queued, 100), make(chan string, 100), stop}
	ctx = log.IntoContext(ctx, funcr.New(func(_, entry string) {
		select {
		case s.logs <- entry:
		default:
		}
	}, funcr.Options{}))
	queue := priorityqueue.New[reconcile.Request]("")
	t.Cleanup(queue.ShutDown)
	go func() {
		for {
			item, priority, shutDown := queue.GetWithPriority()
			if shutDown {
				return
			}
			queue.Done(item)
			s.queued <- queued{item.String(), priority}
		}
	}()
	source.Kind = testKind
	if source.pace == (pace{}) {
		source.pace = pace{firstRetry: time.Millisecond, slowestRetry: time.Second, silence: time.Hour}
	}
	if err := source.Start(ctx, queue); err != nil {
		t.Fatal(err)
	}
	return s
}

// expect wants this request next, and returns its priority.
func (s *subscriber) expect(t *testing.T, key string) int {
	t.Helper()
	got := receive(t, s.queued, key)
	if got.key != key {
		t.Fatalf("queued %s, want %s", got.key, key)
	}
	return got.priority
}

func (s *subscriber) expectLog(t *testing.T, text string) {
	t.Helper()
	for !strings.Contains(receive(t, s.logs, "a log entry with "+text), text) {
	}
}

func receive[T any](t *testing.T, from <-chan T, what string) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(patience):
		t.Fatalf("waited in vain for %s", what)
		panic("unreachable")
	}
}
