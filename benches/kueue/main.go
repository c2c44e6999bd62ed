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

const (
	minRounds = 3
	// Garbage is collected between calls, never during one, once there is this much.
	garbageBytes = 4 << 20
)

type input struct {
	Racks     []rack             `json:"racks"`
	Hostnames bool               `json:"hostnames"`
	Requests  map[string]request `json:"requests"`
	BudgetS   float64            `json:"budget_s"`
}

type answer struct {
	Form      string  `json:"form"`
	SamplesNs []int64 `json:"samples_ns"`
	// Where each pod goes: a node's name, or a rack's index without hostnames. Empty if refused.
	Places []string `json:"places"`
}

type output struct {
	Kueue      string            `json:"kueue"`
	Go         string            `json:"go"`
	SnapshotNs int64             `json:"snapshot_ns"`
	Answers    map[string]answer `json:"answers"`
}

func heapBytes() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func median(samples []int64) int64 {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}

// measure times every form of the request in turn, and returns the fastest.
func measure(snapshot *scheduler.TASFlavorSnapshot, request request, budget time.Duration) answer {
	forms := request.forms()
	answers := make([]answer, len(forms))
	live := heapBytes()
	for round, began := 0, time.Now(); round < minRounds || time.Since(began) < budget; round++ {
		if heapBytes() > live+max(live/2, garbageBytes) {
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
	return slices.MinFunc(answers, func(a, b answer) int {
		return int(median(a.SamplesNs) - median(b.SamplesNs))
	})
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
	snapshot, built, err := load(in.Racks, in.Hostnames)
	if err != nil {
		log.Fatalf("loading the fleet: %v", err)
	}
	runtime.GC()
	debug.SetGCPercent(-1)
	out := output{Kueue: kueueVersion(), Go: runtime.Version(), SnapshotNs: built.Nanoseconds(), Answers: map[string]answer{}}
	for name, request := range in.Requests {
		out.Answers[name] = measure(snapshot, request, time.Duration(in.BudgetS*float64(time.Second)))
	}
	if err := json.NewEncoder(os.Stdout).Encode(out); err != nil {
		log.Fatalf("writing the answers: %v", err)
	}
}
