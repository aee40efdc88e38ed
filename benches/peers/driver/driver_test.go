package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func expectError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want %q", err, want)
	}
}

func TestRequestsMustBeExactlyTheExpectedOnes(t *testing.T) {
	a, b, c := target{Name: "a"}, target{Name: "b"}, target{Name: "a", Kind: "Machine"}
	expected := []target{a, b}
	if err := compareRequests("p", []target{b, a}, expected); err != nil {
		t.Error(err)
	}
	expectError(t, compareRequests("p", []target{c, b}, expected), "no request")
	expectError(t, compareRequests("p", []target{a, b, c}, expected), "spare request")
	expectError(t, compareRequests("p", []target{a, b, b}, expected), "spare request")
}

func threeRuns() results {
	return results{
		"kubewake": {{10, 1, 1, 130, 1, 11}, {20, 1, 1, 140, 1, 12}, {90, 1, 1, 150, 1, 13}},
		"tuned":    {{200, 1, 2, 1, 4, 9}, {100, 1, 2, 1, 4, 10}, {1000, 1, 2, 1, 4, 11}},
		"kube-rs":  {{1, 1, 1, 400, 1, 20}, {1, 1, 1, 400, 1, 20}, {1, 1, 1, 400, 1, 20}},
		"floor":    {{1, 1, 1, 100, 1, 5}, {1, 1, 1, 100, 1, 5}, {1, 1, 1, 100, 1, 5}},
	}
}

func TestTargetsAreJudgedByTheMedianRatioWithinRuns(t *testing.T) {
	want := `
| | against | kubewake's ratio | target, at most | |
|---|---|--:|--:|---|
| peak memory | tuned controller-runtime | 0.0900 (0.0500–0.200) | 1/10 | met |
| first sync | tuned controller-runtime | 0.500 (0.500–0.500) | 1/3 | missed |
| ignored event | kube-rs | 0.350 (0.325–0.375) | 1/2 | met |
| ignored event | hard-coded floor | 1.40 (1.30–1.50) | 1.3 | missed |
| wake-up | tuned controller-runtime | 0.250 (0.250–0.250) | 1/4 | met |
| write to last request | tuned controller-runtime | 1.20 (1.18–1.22) | 1 + noise of 0.10 | missed |
`
	if got := targetTable(threeRuns()); got != want {
		t.Errorf("got%s\nwant%s", got, want)
	}
	if got := targetTable(results{"kubewake": threeRuns()["kubewake"]}); got != "" {
		t.Errorf("without peers, got%s", got)
	}
}

func TestTheChartHasABarForEachFigure(t *testing.T) {
	var svg struct {
		Bars []struct {
			Width float64 `xml:"width,attr"`
		} `xml:"g>g>rect"`
	}
	if err := xml.Unmarshal([]byte(chart([]program{{name: "kubewake"}, {name: "tuned"}}, threeRuns())), &svg); err != nil {
		t.Fatal(err)
	}
	if len(svg.Bars) != 2*int(metrics) || svg.Bars[0].Width != 4.2 || svg.Bars[1].Width != 42 {
		t.Errorf("got the bars %v", svg.Bars)
	}
}

func TestADataFolderIsReusedOnlyForTheSameWorkload(t *testing.T) {
	data, work := dataFolder(filepath.Join(t.TempDir(), "data")), &workload{clusters: 3, machines: 2}
	if loaded, err := data.holds(work); loaded || err != nil {
		t.Fatalf("a new folder: %v, %v", loaded, err)
	}
	if _, err := os.Stat(data.etcd()); err != nil {
		t.Error(err)
	}
	_, err := data.holds(work)
	expectError(t, err, "no finished load")
	if err := data.markLoaded(work); err != nil {
		t.Fatal(err)
	}
	if loaded, err := data.holds(work); !loaded || err != nil {
		t.Errorf("a loaded folder: %v, %v", loaded, err)
	}
	_, err = data.holds(&workload{clusters: 4, machines: 2})
	expectError(t, err, "holds 3 Clusters of 2 Machines, not 4")
}

func TestBadOptionsAreRefused(t *testing.T) {
	for args, want := range map[string]string{
		"--only flor":   `"flor" is none of`,
		"--runs 0":      "at least 1",
		"--clusters 50": "unpauses 301 Clusters of 50",
		"--load-only":   "needs --data",
		"5":             "unexpected argument",
	} {
		_, err := parseOptions(strings.Fields(args))
		expectError(t, err, want)
	}
}
