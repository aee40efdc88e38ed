package main

import (
	"fmt"
	"strings"
)

var charted = []metric{peakMemory, readyTime, syncCPU, ignoredCPU, wakeCPU, latency}

// chart draws a panel of bars for each main metric: the median from zero, and a line from the lowest run to the highest.
func chart(programs []program, r results) string {
	const columns, panelWidth, labelWidth, barWidth, rowHeight, margin = 2, 470, 190, 210, 22, 16
	panelHeight := (len(programs)+1)*rowHeight + margin
	width, height := columns*panelWidth+margin, (len(charted)+columns-1)/columns*panelHeight+margin

	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="12" fill="#222">
<title>kubewake beside its peers; shorter bars are better</title>
<rect width="100%%" height="100%%" fill="#fff"/>
`, width, height)
	for panel, m := range charted {
		longest := 0.0
		for _, p := range programs {
			longest = max(longest, r.of(p.name, m).high)
		}
		length := func(value float64) float64 { return max(0, value/longest*barWidth) }
		fmt.Fprintf(&svg, `<g transform="translate(%d %d)">`+"\n"+`<text y="12" font-weight="bold">%s</text>`+"\n",
			margin+panel%columns*panelWidth, margin+panel/columns*panelHeight, headings[m])
		for row, p := range programs {
			s, colour := r.of(p.name, m), "#aab2bd"
			if strings.HasPrefix(p.name, "kubewake") {
				colour = "#1f6feb"
			}
			fmt.Fprintf(&svg, `<g transform="translate(%d %d)"><text x="-8" y="12" text-anchor="end">%s</text>`,
				labelWidth, (row+1)*rowHeight, p.label)
			fmt.Fprintf(&svg, `<rect width="%.1f" height="16" fill="%s"/><path d="M%.1f 8H%.1f" stroke="#222"/>`,
				length(s.median), colour, length(s.low), length(s.high))
			fmt.Fprintf(&svg, `<text x="%.1f" y="12">%s</text></g>`+"\n", length(s.high)+6, number(s.median))
		}
		svg.WriteString("</g>\n")
	}
	svg.WriteString("</svg>\n")
	return svg.String()
}
