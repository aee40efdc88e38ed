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

// threeRuns gives each program three peaks, and one other triple for all its remaining figures.
func threeRuns() results {
	r := results{}
	for name, given := range map[string][2][3]float64{
		"kubewake":      {{10, 20, 90}, {11, 12, 13}},
		"tuned":         {{200, 100, 1000}, {9, 10, 11}},
		"kube-rs":       {{1, 1, 1}, {20, 20, 20}},
		"floor":         {{1, 1, 1}, {10, 10, 10}},
		"kubewake-wait": {{30, 30, 30}, {1, 1, 1}},
		"tuned-wait":    {{100, 100, 100}, {4, 4, 4}},
	} {
		for run := range 3 {
			f := &figures{peakMemory: given[0][run]}
			for m := objectMemory; m < metrics; m++ {
				f[m] = given[1][run]
			}
			r[name] = append(r[name], f)
		}
	}
	return r
}

func TestRatiosAreTakenWithinRuns(t *testing.T) {
	six := func(cell string) string { return strings.Repeat(" "+cell+" |", 6) + "\n" }
	want := `
| The ratio of | to | peak memory | each further object | time to ready | first sync | ignored event | wake-up | latency |
|---|---|--:|--:|--:|--:|--:|--:|--:|
| kubewake | tuned controller-runtime | 0.0900 (0.0500–0.200) |` + six("1.20 (1.18–1.22)") +
		"| kubewake | hard-coded floor | 20.0 (10.0–90.0) |" + six("1.20 (1.10–1.30)") +
		"| kubewake, wait | tuned controller-runtime, wait | 0.300 (0.300–0.300) |" + six("0.250 (0.250–0.250)")
	if got := ratioTable(threeRuns()); got != want {
		t.Errorf("got%s\nwant%s", got, want)
	}
	if got := ratioTable(results{"kubewake": threeRuns()["kubewake"]}); got != "" {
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
	if len(svg.Bars) != 2*len(charted) || svg.Bars[0].Width != 4.2 || svg.Bars[1].Width != 42 {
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
	expectError(t, err, "holds 3 Clusters of 2 Machines and VSphereMachines, not 4")
}

func TestBadOptionsAreRefused(t *testing.T) {
	for args, want := range map[string]string{
		"--only flor":   `"flor" is none of`,
		"--runs 0":      "at least 1",
		"--clusters 50": "unpauses 741 Clusters of 50",
		"--load-only":   "needs --data",
		"5":             "unexpected argument",
	} {
		_, err := parseOptions(strings.Fields(args))
		expectError(t, err, want)
	}
}
