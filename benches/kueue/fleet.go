// Loads a fleet into Kueue's scheduler cache, and takes the snapshot that placement works on.

package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/resources"
	"sigs.k8s.io/kueue/pkg/workload"
)

const (
	blockLabel = "block"
	rackLabel  = "rack"
	gpu        = "nvidia.com/gpu"
	// The name of the one topology, flavor, queue and pod set.
	only = "main"
)

// A pod asks for one resource only, and no node has a taint: the least work for Kueue.
var wholeNode = resources.Requests{gpu: 4}

type rack struct {
	Block int      `json:"block"`
	Idle  []string `json:"idle"`
	Busy  []string `json:"busy"`
}

// Kueue matches a replacement's rack by prefix, so labels of one width keep rack 1 from rack 10.
func label(index int) string {
	return fmt.Sprintf("%06d", index)
}

// noObjects stands for an API server that holds no queues or workloads.
type noObjects struct{ client.Client }

func (noObjects) List(context.Context, client.ObjectList, ...client.ListOption) error {
	return nil
}

func newCache(ctx context.Context, levels []kueue.TopologyLevel) (*scheduler.Cache, error) {
	meta := metav1.ObjectMeta{Name: only}
	cache := scheduler.New(noObjects{})
	cache.AddOrUpdateTopology(logr.Discard(), &kueue.Topology{
		ObjectMeta: meta,
		Spec:       kueue.TopologySpec{Levels: levels},
	})
	cache.AddOrUpdateResourceFlavor(logr.Discard(), &kueue.ResourceFlavor{
		ObjectMeta: meta,
		Spec:       kueue.ResourceFlavorSpec{TopologyName: ptr.To[kueue.TopologyReference](only)},
	})
	quota := []kueue.ResourceQuota{{Name: gpu, NominalQuota: resource.MustParse("1G")}}
	return cache, cache.AddClusterQueue(ctx, &kueue.ClusterQueue{
		ObjectMeta: meta,
		Spec: kueue.ClusterQueueSpec{
			NamespaceSelector: &metav1.LabelSelector{},
			ResourceGroups: []kueue.ResourceGroup{{
				CoveredResources: []corev1.ResourceName{gpu},
				Flavors:          []kueue.FlavorQuotas{{Name: only, Resources: quota}},
			}},
		},
	})
}

// load returns the fleet's snapshot. Without hostnames, the topology ends at the rack: Kueue then
// chooses racks, and leaves the nodes to kube-scheduler.
func load(racks []rack, hostnames bool) (*scheduler.TASFlavorSnapshot, error) {
	ctx := logr.NewContext(context.Background(), logr.Discard())
	levels := []kueue.TopologyLevel{{NodeLabel: blockLabel}, {NodeLabel: rackLabel}}
	if hostnames {
		levels = append(levels, kueue.TopologyLevel{NodeLabel: corev1.LabelHostname})
	}
	cache, err := newCache(ctx, levels)
	if err != nil {
		return nil, err
	}
	ready := corev1.NodeStatus{
		Allocatable: corev1.ResourceList{
			gpu:                 resource.MustParse("4"),
			corev1.ResourcePods: resource.MustParse("110"),
		},
		Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
	}
	var used workload.TASFlavorUsage
	for index, rack := range racks {
		path := []string{label(rack.Block), label(index)}
		for _, name := range append(rack.Idle, rack.Busy...) {
			labels := map[string]string{blockLabel: path[0], rackLabel: path[1], corev1.LabelHostname: name}
			meta := metav1.ObjectMeta{Name: name, Labels: labels}
			cache.TASCache().SyncNode(&corev1.Node{ObjectMeta: meta, Status: ready})
		}
		for _, name := range rack.Busy {
			if hostnames {
				path = []string{name}
			}
			used = append(used, workload.TopologyDomainRequests{Values: path, SinglePodRequests: wholeNode, Count: 1})
		}
	}

	snapshot, err := cache.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	queue := snapshot.ClusterQueue(only)
	if queue == nil || queue.TASFlavors[only] == nil {
		return nil, errors.New("the queue is inactive or has no topology")
	}
	queue.AddUsage(workload.Usage{TAS: workload.TASUsage{only: used}})
	return queue.TASFlavors[only], nil
}
