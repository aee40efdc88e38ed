package kubewake

import (
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
)

func TestRequestsReachTheQueue(t *testing.T) {
	sink := newSink(t)
	s := subscribe(t, Source{Address: sink.Listener.Addr().String()})
	c := sink.accept(t)
	if got := c.URL.String(); got != "/v1/requests?kind="+testKind+"&repeat=false" {
		t.Errorf("asked for %s", got)
	}
	c.send("", plain("a"), "", `{"target":{"kind":"Node","name":"without-namespace"},"addedLater":1}`)
	s.expect(t, "fleet/a")
	s.expect(t, "/without-namespace")
}

func TestCatchUpsQueueBehindLiveRequests(t *testing.T) {
	sink := newSink(t)
	s := subscribe(t, Source{Address: sink.URL})
	c := sink.accept(t)
	c.send(strings.Replace(plain("old"), `"catchUp":false`, `"catchUp":true`, 1))
	if priority := s.expect(t, "fleet/old"); priority != handler.LowPriority {
		t.Errorf("a catch-up has priority %d", priority)
	}
	c.send(plain("live"))
	if priority := s.expect(t, "fleet/live"); priority != 0 {
		t.Errorf("a live request has priority %d", priority)
	}
}

func TestBadLinesAreLoggedAndSkipped(t *testing.T) {
	sink := newSink(t)
	s := subscribe(t, Source{Address: sink.URL})
	sink.accept(t).send("{", `{"target":{}}`, plain("a"))
	s.expect(t, "fleet/a")
	s.expectLog(t, "unexpected end of JSON")
	s.expectLog(t, "target.name is missing")
}

func TestALongLineHoldsUpNoOther(t *testing.T) {
	sink := newSink(t)
	s := subscribe(t, Source{Address: sink.URL})
	long := strings.Repeat("x", 1<<20)
	sink.accept(t).send(plain(long), plain("a"))
	s.expect(t, "fleet/"+long)
	s.expect(t, "fleet/a")
}

func TestUnixSocketThatAppearsLater(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	s := subscribe(t, Source{Address: "unix:" + path})
	s.expectLog(t, "no such file")
	listener, err := net.Listen("unix", path)
	if err != nil {
		t.Fatal(err)
	}
	sink := newUnstartedSink(t)
	_ = sink.Listener.Close()
	sink.Listener = listener
	sink.Start()
	sink.accept(t).send(plain("a"))
	s.expect(t, "fleet/a")
}

func TestReconnectsWithGrowingDelay(t *testing.T) {
	sink := newSink(t)
	s := subscribe(t, Source{Address: sink.URL, pace: pace{time.Millisecond, time.Hour, time.Hour}})
	for _, delay := range []string{"1ms", "2ms", "4ms"} {
		c := sink.accept(t)
		c.send(plain(delay))
		s.expect(t, "fleet/"+delay)
		c.close()
		s.expectLog(t, `"after"="`+delay+`"`)
	}
}

func TestReconnectsOnlyWhenHeartbeatsStop(t *testing.T) {
	const silence = time.Second
	sink := newSink(t)
	s := subscribe(t, Source{Address: sink.URL, pace: pace{time.Millisecond, time.Second, silence}})
	c := sink.accept(t)
	for range 30 {
		c.send("")
		time.Sleep(silence / 20)
	}
	c.send(plain("first-connection"))
	s.expect(t, "fleet/first-connection")
	sink.accept(t).send(plain("second-connection"))
	s.expect(t, "fleet/second-connection")
	s.expectLog(t, "no heartbeat")
}

func TestRefusalsAreLoggedAndRetriedWithTheCurrentToken(t *testing.T) {
	file := filepath.Join(t.TempDir(), "token")
	writeToken := func(token string) {
		if err := os.WriteFile(file, []byte(token+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	sink := newSink(t)
	acceptWith := func(token string) connection {
		c := sink.accept(t)
		if got := c.Header.Get("Authorization"); got != "Bearer "+token {
			t.Fatalf("Authorization is %q, want the token %q", got, token)
		}
		return c
	}
	writeToken("stale")
	s := subscribe(t, Source{Address: sink.URL, TokenFile: file})
	c := acceptWith("stale")
	writeToken("fresh")
	c.refuse(http.StatusUnauthorized, "")
	s.expectLog(t, "401 Unauthorized")
	acceptWith("fresh").refuse(http.StatusBadRequest, "no rule targets that kind")
	s.expectLog(t, "no rule targets that kind")
	c = acceptWith("fresh")
	c.answer.Header().Set("Location", "/elsewhere")
	c.refuse(http.StatusFound, "")
	s.expectLog(t, "302 Found")
	acceptWith("fresh").send(plain("a"))
	s.expect(t, "fleet/a")
}

func TestHangsUpWhenTheControllerStops(t *testing.T) {
	sink := newSink(t)
	s := subscribe(t, Source{Address: sink.URL})
	c := sink.accept(t)
	c.send("")
	s.stop()
	receive(t, c.Context().Done(), "the client to hang up")
}

func TestBadSettingsFailTheStart(t *testing.T) {
	address := newSink(t).URL
	unknown := []client.Object{&metav1.PartialObjectMetadata{}}
	for want, source := range map[string]Source{
		"Source.Kind is empty":       {Address: address},
		"Source.MaxWait is negative": {Address: address, Kind: testKind, MaxWait: -1},
		"needs the socket's path":    {Address: "unix:", Kind: testKind},
		"is none of host:port":       {Address: strings.Replace(address, "http", "ftp", 1), Kind: testKind},
		"needs Source.Manager":       {Address: address, Kind: testKind, WaitFor: []client.Object{&corev1.Pod{}}},
		"has no kind":                {Address: address, Kind: testKind, WaitFor: unknown, Manager: newFakeManager()},
	} {
		if err := source.Start(t.Context(), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want %q", err, want)
		}
	}
}

func TestItSubscribesToTheNamedRules(t *testing.T) {
	sink := newSink(t)
	subscribe(t, Source{Address: sink.URL, Rules: []string{"bootstrap-data", "a&b=c"}})
	if got, want := sink.accept(t).URL.RawQuery, "kind="+testKind+"&repeat=false&rule=bootstrap-data&rule=a%26b%3Dc"; got != want {
		t.Errorf("the query is %s, want %s", got, want)
	}
}

func TestARestartOpensAnotherConnection(t *testing.T) {
	sink := newSink(t)
	s, err := newStream(sink.URL, nil, "", pace{time.Millisecond, time.Second, time.Hour})
	if err != nil {
		t.Fatal(err)
	}
	go s.follow(t.Context(), func(request) {})
	sink.accept(t).send()
	s.restart()
	sink.accept(t)
}
