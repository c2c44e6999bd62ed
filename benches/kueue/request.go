// Says a request in each of the ways that Kueue accepts.

package main

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/util/tas"
)

const sliceSize = 16

type request struct {
	Nodes       int32 `json:"nodes"`
	WithinBlock bool  `json:"within_block"`
	// For a replacement: the nodes that the job runs on, and the one that has failed.
	Running []string `json:"running"`
	Failed  string   `json:"failed"`
}

// A form is one way to say a request, with the arguments of the call already built.
type form struct {
	name    string
	podSets scheduler.FlavorTASRequests
	options []scheduler.FindTopologyAssignmentsOption
}

func (r request) forms() []form {
	sliced := kueue.PodSetTopologyRequest{
		PodSetSliceRequiredTopology: ptr.To(rackLabel),
		PodSetSliceSize:             ptr.To[int32](sliceSize),
	}
	required, preferred := sliced, sliced
	required.Required = ptr.To(blockLabel)
	preferred.Preferred = ptr.To(blockLabel)
	if r.WithinBlock {
		return []form{r.form("slices, block required", required)}
	}
	forms := []form{r.form("slices, block preferred", preferred)}
	// Kueue 0.17 refuses to replace a node of a job that names no level but that of its slices.
	if r.Failed == "" {
		forms = append(forms, r.form("slices", sliced))
	}
	if r.Nodes == sliceSize {
		forms = append(forms, r.form("rack required", kueue.PodSetTopologyRequest{Required: ptr.To(rackLabel)}))
	}
	return forms
}

func (r request) form(name string, topology kueue.PodSetTopologyRequest) form {
	result := form{name: name, podSets: scheduler.FlavorTASRequests{{
		PodSet:            &kueue.PodSet{Name: only, Count: r.Nodes, TopologyRequest: &topology},
		SinglePodRequests: wholeNode,
		Count:             r.Nodes,
		Flavor:            only,
	}}}
	if r.Failed != "" {
		result.options = append(result.options, scheduler.WithWorkload(r.damagedWorkload()))
	}
	return result
}

func (r request) damagedWorkload() *kueue.Workload {
	assignment := tas.TopologyAssignment{Levels: []string{corev1.LabelHostname}}
	for _, node := range r.Running {
		assignment.Domains = append(assignment.Domains, tas.TopologyDomainAssignment{Values: []string{node}, Count: 1})
	}
	return &kueue.Workload{Status: kueue.WorkloadStatus{
		UnhealthyNodes: []kueue.UnhealthyNode{{Name: r.Failed}},
		Admission: &kueue.Admission{PodSetAssignments: []kueue.PodSetAssignment{{
			Name:               only,
			TopologyAssignment: tas.V1Beta2From(&assignment),
		}}},
	}}
}
