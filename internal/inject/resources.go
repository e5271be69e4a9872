package inject

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"
)

// resources returns the sidecar's requests and limits, which follow the other containers. If each has a CPU limit,
// a ResourceQuota may demand one. If each requests its limits, the Pod stays in the class Guaranteed.
func (p *pod) resources() map[string]object {
	requests, limits := object{}, object{}
	// Resources of the whole Pod are shared, and the containers' own must fit in them.
	if !hasEntries(p.spec["resources"]) {
		requests["cpu"], requests["memory"] = "20m", "32Mi"
		limits["memory"] = resource.NewQuantity(p.MemoryLimit, resource.BinarySI).String()
		if !slices.ContainsFunc(p.containers(), lacksCPULimit) {
			limits["cpu"] = "500m"
		}
	}
	for name, value := range p.Limits {
		limits[name] = value
	}
	guaranteed := !slices.ContainsFunc(p.containers(), mayBurst)
	for name, limit := range limits {
		if guaranteed || compare(requests[name], limit) > 0 {
			requests[name] = limit
		}
	}
	for name, value := range p.Requests {
		if requests[name] = value; limits[name] != nil && compare(value, limits[name]) > 0 {
			limits[name] = value
		}
	}
	return map[string]object{"requests": requests, "limits": limits}
}

func lacksCPULimit(c object) bool { return get[any](c, "resources", "limits", "cpu") == nil }

// mayBurst reports whether a container may use more than it requests. With no request, it requests its limit.
func mayBurst(c object) bool {
	return slices.ContainsFunc([]string{"cpu", "memory"}, func(name string) bool {
		request, limit := get[any](c, "resources", "requests", name), get[any](c, "resources", "limits", name)
		return limit == nil || request != nil && compare(request, limit) != 0
	})
}

// compare compares two quantities. What is no quantity counts as zero.
func compare(a, b any) int {
	x, _ := resource.ParseQuantity(fmt.Sprint(a))
	y, _ := resource.ParseQuantity(fmt.Sprint(b))
	return x.Cmp(y)
}
