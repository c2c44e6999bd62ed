// Times Kueue's topology-aware placement on a fleet and requests read as JSON from standard input.
// It talks to no cluster. benches/speed/kueue.py writes the input and checks the answers.
package main

import (
	"encoding/json"
	"log"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"sigs.k8s.io/kueue/pkg/cache/scheduler"
)

// With the collector off, garbage is collected between calls, once there is this much.
const garbageBytes = 4 << 20

type input struct {
	Racks     []rack             `json:"racks"`
	Hostnames bool               `json:"hostnames"`
	Requests  map[string]request `json:"requests"`
	BudgetS   float64            `json:"budget_s"`
	MinRounds int                `json:"min_rounds"`
}

type answer struct {
	Form      string  `json:"form"`
	SamplesNs []int64 `json:"samples_ns"`
	// Where each pod goes: a node's name, or a rack's index without hostnames. Empty if refused.
	Places []string `json:"places"`
}

type output struct {
	Kueue   string              `json:"kueue"`
	Go      string              `json:"go"`
	Answers map[string][]answer `json:"answers"`
}

func heapBytes() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

// measure times every form of the request in turn. A negative gcPercent turns the collector off.
func (in input) measure(snapshot *scheduler.TASFlavorSnapshot, request request, gcPercent int) []answer {
	debug.SetGCPercent(gcPercent)
	forms := request.forms()
	answers := make([]answer, len(forms))
	live := heapBytes()
	for round, began := 0, time.Now(); round < in.MinRounds || time.Since(began).Seconds() < in.BudgetS; round++ {
		if gcPercent < 0 && heapBytes() > live+max(live/2, garbageBytes) {
			runtime.GC()
			live = heapBytes()
		}
		for index, form := range forms {
			start := time.Now()
			result := snapshot.FindTopologyAssignmentsForFlavor(form.podSets, form.options...)
			elapsed := time.Since(start)
			samples := append(answers[index].SamplesNs, elapsed.Nanoseconds())
			answers[index] = answer{Form: form.name, SamplesNs: samples, Places: places(result)}
		}
	}
	return answers
}

func places(result scheduler.TASAssignmentsResult) []string {
	places := []string{}
	if result.Failure() == nil {
		for _, domain := range result[only].TopologyAssignment.Domains {
			places = append(places, slices.Repeat(domain.Values[len(domain.Values)-1:], int(domain.Count))...)
		}
	}
	return places
}

func kueueVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range info.Deps {
			if module.Path == "sigs.k8s.io/kueue" {
				return module.Version
			}
		}
	}
	return "unknown"
}

func main() {
	var in input
	if err := json.NewDecoder(os.Stdin).Decode(&in); err != nil {
		log.Fatalf("reading the input: %v", err)
	}
	snapshot, err := load(in.Racks, in.Hostnames)
	if err != nil {
		log.Fatalf("loading the fleet: %v", err)
	}
	runtime.GC()
	out := output{Kueue: kueueVersion(), Go: runtime.Version(), Answers: map[string][]answer{}}
	for name, request := range in.Requests {
		// Either can be the faster: a running collector takes time, but keeps the heap in the cache.
		out.Answers[name] = append(in.measure(snapshot, request, -1), in.measure(snapshot, request, 100)...)
	}
	if err := json.NewEncoder(os.Stdout).Encode(out); err != nil {
		log.Fatalf("writing the answers: %v", err)
	}
}
